"""Folders that `save_to_disk` wrote."""

import datasets
import pytest

from data_gen.base.errors import InputError
from data_gen.corpus.rows import read_rows
from data_gen.corpus.settings import Source
from data_gen.corpus.sources import check_source, source_files, source_parts

TEXTS = [f"Note {n} is about a shed." for n in range(40)]


@pytest.mark.parametrize("has_splits", [False, True])
def test_cache_files_are_neither_read_nor_fingerprinted(tmp_path, has_splits):
    rows = datasets.Dataset.from_dict({"text": TEXTS})
    whole = datasets.DatasetDict(train=rows, test=rows.select([0])) if has_splits else rows
    whole.save_to_disk(tmp_path / "saved")
    source = Source(dataset=str(tmp_path / "saved"), share=1)
    files = source_files(source)
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"text": row["text"]})
    assert list(tmp_path.rglob("cache-*.arrow"))
    assert [row.values["text"] for row in read_rows(source_parts(source))] == TEXTS
    assert source_files(source) == files
    with pytest.raises(InputError, match="Name it as `dataset`"):
        check_source("own", Source(path=str(tmp_path / "saved"), share=1))
