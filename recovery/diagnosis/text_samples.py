"""The beginnings of the user's text files, for `audit` and `diagnose`."""

import os
from collections.abc import Sequence

from data_gen.base.errors import InputError
from data_gen.base.files import PathText
from data_gen.corpus.rows import open_parts, read_rows
from data_gen.corpus.settings import Origin
from data_gen.corpus.sources import blaming

Texts = PathText | Sequence[PathText]


def read_samples(text: Texts | None, characters: int) -> dict[str, list[str]]:
    """Up to so many characters of each."""
    paths = [text] if isinstance(text, str | os.PathLike) else text or ()
    return {os.fspath(path): _documents(os.fspath(path), characters) for path in paths}


def _documents(path: str, room: int) -> list[str]:
    documents = []
    with blaming("--text"):
        for row in read_rows(open_parts(Origin(path=path or None), [], ["text"]), patient=False):
            text = row.text("text", "Put each document in a field named `text`.")
            if text[:room].strip():
                documents.append(text[:room])
                room -= len(text)
            if room <= 0:
                break
        if not documents:
            raise InputError(f"{path} holds no text. Give a sample of your language.")
    return documents
