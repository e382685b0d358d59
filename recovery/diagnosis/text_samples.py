"""The beginnings of the user's text files, for `audit` and `diagnose`."""

from collections.abc import Mapping

from data_gen.base.errors import InputError
from data_gen.base.files import PathText
from data_gen.corpus.text import Texts, text_documents, text_paths

# This is a path, a list of paths, or a mapping of labels to paths.
Labelled = Texts | Mapping[str, PathText]


def read_samples(text: Labelled | None, characters: int) -> dict[str, list[str]]:
    """Return each text's first documents, up to so many characters, by its label or its path."""
    paths = text if isinstance(text, Mapping) else {path: path for path in text_paths(text)}
    return {label: _documents(str(path), characters) for label, path in paths.items()}


def _documents(path: str, room: int) -> list[str]:
    documents = []
    for text in text_documents(path):
        if text[:room].strip():
            documents.append(text[:room])
            room -= len(text)
        if room <= 0:
            break
    if not documents:
        raise InputError(f"--text: {path} holds no text. Give a sample of your language.")
    return documents
