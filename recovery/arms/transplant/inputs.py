"""Checking a transplant's model, text and donor, without any weights."""

from collections.abc import Iterator
from pathlib import Path

from data_gen.base.errors import InputError
from data_gen.base.files import PathText
from data_gen.corpus.settings import Source
from data_gen.corpus.text import text_documents
from recovery.models.contents import check_config
from recovery.models.families import FAMILIES
from recovery.models.skeleton import Skeleton
from recovery.tokens.vocabulary import Vocabulary


def check_family(folder: Path, name: PathText) -> None:
    """Refuse, by its config, a model whose rows cannot be rebuilt for other tokens."""
    config = check_config(folder, str(name))
    if config.get("quantization_config"):
        raise InputError(f"{name} is quantized. Transplant the unquantized model.")
    if config["model_type"] in FAMILIES:
        return
    if obstacle := next(Skeleton(config).transplant_obstacles(), None):
        raise InputError(f"{name} cannot take another tokenizer, because {obstacle}.")


def read_text(method: str, text: Source) -> Iterator[str]:
    return text_documents(str(text.path), f"The text for {method}")


def check_text(method: str, text: Source) -> None:
    if not any(document.strip() for document in read_text(method, text)):
        raise InputError(f"The text for {method}, {text.path}, is empty. Give it some documents.")


def check_donor(folder: Path, target: Vocabulary) -> None:
    """Refuse a donor that lacks one of the new tokenizer's ordinary tokens, or has it elsewhere."""
    check_family(folder, f"The donor {folder}")
    donor = Vocabulary.load(folder)
    for i, spelling in enumerate(target.token_bytes):
        if spelling and (i >= donor.size or donor.token_bytes[i] != spelling):
            raise InputError(
                f"The donor {donor.origin} has {donor.backend.id_to_token(i)!r} at id {i}, where "
                f"the new tokenizer has {target.backend.id_to_token(i)!r}. Give a donor that was "
                "trained with the new tokenizer."
            )
