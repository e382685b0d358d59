"""A setting that names text to train on."""

from collections.abc import Iterator

from data_gen.base.references import Reference
from data_gen.corpus.rows import read_rows
from data_gen.corpus.settings import Source
from data_gen.corpus.sources import source_parts


class Text(Reference):
    """A setting that names text: a file, folder or glob, read as a corpus source is.

    Its contents enter the fingerprint, and a study refuses it if it holds a question of the probe.
    """

    def documents(self) -> Iterator[str]:
        for row in read_rows(source_parts(Source(path=self, share=1))):
            yield row.text("text", "Put each document into a field of that name.")
