"""Two tokenizers side by side, without a model."""

import os
from typing import Any

from data_gen.base.errors import InputError
from data_gen.base.files import PathText
from recovery.diagnosis.audit.digits import Grouping, compare_lengths
from recovery.diagnosis.audit.risks import find_risks
from recovery.diagnosis.audit.samples import compare_samples
from recovery.diagnosis.audit.text import MOST_CHARACTERS, compare_text
from recovery.diagnosis.text_samples import Texts, read_samples
from recovery.models import hub
from recovery.tokens.spelling import added_token_warnings, check_spelling
from recovery.tokens.vocabulary import Vocabulary


def audit(original: PathText, new: PathText, *, text: Texts | None = None) -> dict[str, Any]:
    """How two tokenizers differ on numbers and on the files `text`, and the risks of the swap."""
    samples = read_samples(text, MOST_CHARACTERS)
    documents = [document for sample in samples.values() for document in sample] or None
    before, after = (
        Vocabulary.load(hub.fetch(os.fspath(name), weights=False), checks_spelling=False)
        for name in (original, new)
    )
    groupings = Grouping.of(before), Grouping.of(after)
    known = set(_ordinary(before).values())
    new_tokens = _ordinary(after)
    shared_ids = {i for i, spelling in new_tokens.items() if spelling in known}
    # A twin that the original has too is one that the model has learnt not to write.
    old_twins = {before.token_bytes[i] for i in before.byte_twins}
    found = {
        "original": _describe(original, before, groupings[0]),
        "new": _describe(new, after, groupings[1]),
        "overlap": {
            "shared": len(shared_ids),
            "share_of_original": len({new_tokens[i] for i in shared_ids}) / len(known),
            "share_of_new": len(shared_ids) / len(new_tokens),
            "new_byte_twins": sum(after.token_bytes[i] not in old_twins for i in after.byte_twins),
        },
        "lengths": compare_lengths(*groupings),
        "samples": compare_samples(before, after, shared_ids),
        "text": documents and compare_text(before, after, shared_ids, documents),
    }
    return found | {"risks": find_risks(found)}


def _ordinary(vocabulary: Vocabulary) -> dict[int, bytes]:
    tokens = enumerate(vocabulary.token_bytes)
    return {i: spelling for i, spelling in tokens if spelling and i not in vocabulary.byte_twins}


def _describe(name: PathText, vocabulary: Vocabulary, grouping: Grouping) -> dict[str, Any]:
    special = vocabulary.special_tokens
    return {
        "name": os.fspath(name),
        "size": vocabulary.size,
        "digit_scheme": grouping.scheme,
        "space_joins_digits": grouping.space_joins_digits,
        "byte_twins": len(vocabulary.byte_twins),
        "bos": None if vocabulary.bos_id is None else special[vocabulary.bos_id],
        "eos": special[vocabulary.eos_id],
        "prefix_space": _prefix_space(vocabulary),
        "refusal": _refusal(vocabulary),
        "warnings": added_token_warnings(vocabulary.backend, vocabulary.decode),
    }


def _refusal(vocabulary: Vocabulary) -> str | None:
    try:
        check_spelling(vocabulary.backend, vocabulary.decode, vocabulary.origin)
    except InputError as error:
        return str(error)
    return None


def _prefix_space(vocabulary: Vocabulary) -> str:
    bare, spaced = (vocabulary.decode(vocabulary.encode(text)) for text in ("1", " 1"))
    if not bare.startswith(" "):
        return "never"
    return "always" if spaced.startswith("  ") else "unless there is one"
