"""Text that a setting or a command names: a file, folder or glob of documents."""

import os
from collections.abc import Iterator, Sequence

from data_gen.base.files import PathText
from data_gen.base.references import Reference
from data_gen.corpus.rows import open_parts, read_rows
from data_gen.corpus.settings import Origin
from data_gen.corpus.sources import blaming

Texts = PathText | Sequence[PathText]


class Text(Reference):
    """A setting that names text: a file, folder or glob, read as a corpus source is.

    Its contents enter the fingerprint, and a study refuses it if it holds a question of the probe.
    """

    def documents(self) -> Iterator[str]:
        """Return the documents, one by one and in the order of their files."""
        return text_documents(self, what=self)


def text_paths(text: Texts | None) -> list[str]:
    paths = [text] if isinstance(text, str | os.PathLike) else text or ()
    return [os.fspath(path) for path in paths]


def text_documents(path: str, what: str = "--text") -> Iterator[str]:
    """Return the documents of a file, folder or glob. `what` names the text in a refusal.

    A missing file is refused at once, and not when the first document is asked for.
    """
    with blaming(what):
        parts = open_parts(Origin(path=path or None), [], ["text"])

    def documents() -> Iterator[str]:
        with blaming(what):
            for row in read_rows(parts, patient=False):
                yield row.text("text", "Put each document into a field of that name.")

    return documents()
