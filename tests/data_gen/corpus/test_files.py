import bz2
import errno
import gzip
import json
import lzma
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest
from pydantic import ValidationError

from data_gen.base import retries
from data_gen.base.errors import InputError, Unreachable
from data_gen.corpus import files
from data_gen.corpus.rows import read_rows
from data_gen.corpus.settings import Screen, Source
from data_gen.corpus.sources import (
    check_screen,
    check_source,
    resolve_revision,
    row_text,
    source_files,
    source_parts,
)
from tests.data_gen.corpus.kit import write_rows

TEXTS = ["Zażółć gęślą jaźń 🙂", "a\u2028b\x0cc", " 1 234,5 "]
LINES = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS)
PLAIN = "\n".join(TEXTS)


def read(path, **settings):
    source = Source(share=1, path=str(path), **settings)
    return [row_text(source, row) for row in read_rows(source_parts(source))]


def parquet(rows, **options):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sink, **options)
    return sink.getvalue().to_pybytes()


SAVED = {
    "plain.jsonl": LINES.encode(),
    "windows.JSONL": LINES.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell.jsonl": LINES.replace("\n", "\r\n").encode("utf-16"),
    "big-endian.json": ("\ufeff" + LINES).encode("utf-16-be"),
    "joined.ndjson": LINES.replace("\n", "\n\n\ufeff").encode(),
    "unmarked.jsonl": LINES.encode("utf-16-le"),
    "plain.txt": PLAIN.encode(),
    "notepad.txt": PLAIN.replace("\n", "\r\n\r\n").encode("utf-16"),
    "decomposed.txt": PLAIN.replace("ż", "z\u0307").encode(),
    "a.jsonl.gz": gzip.compress(LINES.encode("utf-16"), mtime=0),
    "a.jsonl.zst": pyarrow.compress(LINES.encode(), "zstd", asbytes=True),
    "a.txt.bz2": bz2.compress(PLAIN.encode()),
    "a.txt.xz": lzma.compress(PLAIN.encode()),
    "a[1].parquet": parquet([{"text": text} for text in TEXTS], row_group_size=2),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_form_gives_the_same_text_from_any_position(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert read(tmp_path / name) == TEXTS
    parts = source_parts(Source(share=1, path=str(tmp_path / name)))
    rows = list(read_rows(parts))
    for index, row in enumerate(rows):
        assert list(read_rows(parts, row.position)) == rows[index + 1 :]


BAD = {
    "cut.jsonl": (LINES.encode()[:-5], "line 3 is not JSON"),
    "array.json": (b'[{"text": "a"}]', "line 1 is not a JSON object"),
    "deep.jsonl": (b"[" * 5000, "line 1 .* nesting"),
    "field.jsonl": (b'{"text": "a"}\n\n{"body": "b"}', r"line 3 has no field `text` \(found: body"),
    "number.jsonl": (b'{"text": 5}', "line 1: `text` holds int"),
    "half.jsonl": (b'{"text": "\\ud83d"}', "line 1: .* surrogate"),
    "cp1250.txt": ("a\nżółć".encode("cp1250"), "line 2 is not UTF-8"),
    "zeros.txt": (b"abc\n\0\0\0", "line 2 is not UTF-8 text, or holds a NUL"),
    "long.txt": (b"a\n" + b"b" * 6001, "line 2 is longer than 6,000 characters"),
    "cut.jsonl.gz": (SAVED["a.jsonl.gz"][:-12], "complete"),
    "cut.jsonl.zst": (SAVED["a.jsonl.zst"][:-4], "complete"),
    "cut.parquet": (SAVED["a[1].parquet"][:-9], "complete"),
    "field.parquet": (parquet([{"body": "b"}]), r"row 1 has no field `text` \(found: body"),
    "empty.jsonl": (b"\n", "is empty"),
    "blank.jsonl": (b'{"text": " "}', "is empty"),
    "table.csv": (b"text\na", "must end in"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_its_name_and_line(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "MAX_LINE_CHARACTERS", 6000)
    data, fault = BAD[name]
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=f"^Corpus source `web`: .*{name}.*{fault}"):
        check_source("web", Source(share=1, path=str(tmp_path / name)))


def test_folders_and_globs_give_each_data_file_once(tmp_path):
    for name in "b/2.jsonl", "a.jsonl", ".cache/c.jsonl", "README.md":
        write_rows(tmp_path / name, [name])
    (tmp_path / "link.jsonl").symlink_to(tmp_path / "a.jsonl")
    assert read(tmp_path) == read(tmp_path / "**" / "*.jsonl") == ["a.jsonl", "b/2.jsonl"]


@pytest.mark.parametrize(
    ("stray", "fault"),
    [
        ("LICENSE.txt", "mixes formats"),
        ("a.jsonl.gz", "same text twice"),
        ("info.json", r"info\.json, line 1 is not JSON"),
    ],
)
def test_a_stray_file_in_a_folder_is_refused_at_once(tmp_path, stray, fault):
    write_rows(tmp_path / "a.jsonl", ["text"] * 200)
    (tmp_path / stray).write_text("{\n}")
    with pytest.raises(InputError, match=fault):
        check_source("web", Source(share=1, path=str(tmp_path)))


def test_missing_text_is_refused(tmp_path):
    with pytest.raises(InputError, match="No file matches"):
        check_source("web", Source(share=1, path=str(tmp_path / "*.jsonl")))
    with pytest.raises(InputError, match="has no file that ends in"):
        check_source("web", Source(share=1, path=str(tmp_path)))
    with pytest.raises(InputError, match=r"The screen: .*line 1 has no field `question`"):
        check_screen(Screen(path=write_rows(tmp_path / "a.jsonl", ["a"])))
    with pytest.raises(ValidationError, match="a `path` or a `dataset`"):
        Source(share=1)


def test_a_path_replaces_a_hub_data_set_and_keeps_its_filter(tmp_path):
    hub = {"dataset": "org/web", "exclude": {"meta.year": [2019]}}
    rows = [{"text": "a", "meta": {"year": "2019"}}, {"text": "b", "meta": {"year": "2020"}}]
    path = write_rows(tmp_path / "copy.jsonl", rows)
    assert read(path, **hub) == [0, "b"]
    assert source_files(Source(share=1, path=path, **hub)) == [tmp_path / "copy.jsonl"]
    assert resolve_revision(Source(share=1, path=path, **hub)) == "local"
    assert source_files(Source(share=1, **hub)) == []

    other = write_rows(tmp_path / "other.jsonl", ["c"])
    with pytest.raises(InputError, match=r"no field `meta.year`.*org/web.*`.exclude=null`"):
        read(other, **hub)
    assert read(other, **hub | {"exclude": None}) == ["c"]
    with pytest.raises(InputError, match="could never match"):
        read(path, exclude={"meta": [2019]})


def test_only_the_needed_parquet_columns_are_read(tmp_path):
    row = {"text": "a", "meta": {"set": "web"}, "embedding": [0.5]}
    (tmp_path / "a.parquet").write_bytes(parquet([row]))
    source = Source(share=1, path=str(tmp_path), exclude={"meta.set": ["code"]})
    assert list(next(read_rows(source_parts(source))).values) == ["text", "meta"]


def test_a_flaky_disk_loses_and_repeats_nothing(tmp_path, monkeypatch):
    waits = []
    monkeypatch.setattr(retries.time, "sleep", waits.append)
    path = write_rows(tmp_path / "a.jsonl", TEXTS)
    failing_lines = [2, 2, 3]
    check = files.FilePart._checked

    def flaky(part, line, number):
        if failing_lines[:1] == [number]:
            del failing_lines[0]
            raise OSError(errno.ESTALE, "Stale file handle")
        return check(part, line, number)

    monkeypatch.setattr(files.FilePart, "_checked", flaky)
    assert read(path) == TEXTS
    assert waits == [1, 2, 1]
    failing_lines += [2] * 9
    with pytest.raises(Unreachable, match=r"a\.jsonl \(Stale file handle"):
        read(path)
    assert waits[3:] == list(retries.WAITS_SECONDS)


def test_the_settings_import_nothing_heavy():
    code = "import sys, data_gen.corpus.settings; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert not {b"numpy", b"pyarrow", b"tokenizers", b"datasets"} & set(loaded.split())
