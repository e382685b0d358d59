"""A transplant's model, text and donor, checked without torch or any weights."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from data_gen.base.errors import InputError, missing_extra
from data_gen.base.files import PathText
from data_gen.corpus.rows import read_rows
from data_gen.corpus.settings import Source
from data_gen.corpus.sources import blaming, source_parts
from recovery.models import files
from recovery.models.families import FAMILIES
from recovery.tokens.vocabulary import Vocabulary


def check_family(folder: Path, name: PathText) -> None:
    """Refuse a model whose vocabulary tables were never tried, or cannot be averaged."""
    config = files.read_config(folder / files.CONFIG)
    if config.get("model_type") not in FAMILIES:
        raise InputError(
            f"{name} has the model_type {config.get('model_type')!r}. "
            f"A transplant needs one of: {', '.join(FAMILIES)}."
        )
    if config.get("quantization_config"):
        raise InputError(f"{name} is quantized. Transplant the unquantized model.")


def read_text(source: Source) -> Iterator[str]:
    with blaming("The text for focus"):
        for row in read_rows(source_parts(source)):
            yield row.text(source.text_field, "Put each document into a field of that name.")


def check_text(source: Source) -> None:
    if not any(text.strip() for text in read_text(source)):
        raise InputError(f"The text for focus, {source.path}, is empty. Give it some documents.")


def check_focus_installed() -> None:
    if find_spec("gensim") is None:
        raise missing_extra("The method focus needs gensim", "focus")


def check_donor(folder: Path, target: Vocabulary) -> None:
    check_family(folder, f"The donor {folder}")
    donor = Vocabulary.load(folder)
    for i, spelling in enumerate(target.token_bytes):
        if spelling and (i >= donor.size or donor.token_bytes[i] != spelling):
            raise InputError(
                f"The donor {donor.origin} has {donor.backend.id_to_token(i)!r} at id {i}, where "
                f"the new tokenizer has {target.backend.id_to_token(i)!r}. Give a donor that was "
                "trained with the new tokenizer."
            )
