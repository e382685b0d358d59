"""Fitting the new tokenizer to the model, and refusing one that would make the model wrong.

What can be mended is never refused: `Vocabulary` mends a decoder, and `with_chat_of` restores a
BOS. The rest shows in the tokenizers alone, so a study finds it in its plan.
"""

from data_gen.base.errors import InputError
from recovery.tokens.spelling import added_token_warnings, check_decoder, misspelled_words
from recovery.tokens.turn_tokens import with_chat_of
from recovery.tokens.vocabulary import Vocabulary

_ARITHMETIC = "Q: 10 + 2 - 3,456.789 = ?; A:\n1"


def fitted(source: Vocabulary, target: Vocabulary) -> Vocabulary:
    """Return the tokenizer that the transplanted model gets, or refuse one that would spoil it."""
    target = with_chat_of(source, target)
    if (written := _arithmetic_in(target)) not in (_ARITHMETIC, _arithmetic_in(source)):
        raise InputError(
            f"{target.origin} turns {_ARITHMETIC!r} into {written!r}, so no training would let the "
            "model read or write that. Use a tokenizer that keeps every character, such as one "
            "with byte fallback and without a normalizer."
        )
    for word, text, written in misspelled_words(target.backend, target.decode):
        if "".join(written.split()) != "".join(text.split()):
            raise InputError(
                f"{target.origin} turns {text!r} into {written!r}, because of its added token "
                f"{word!r}. Remove that token, or give it an id of its own."
            )
    check_decoder(target.backend, target.decode, target.origin)
    return target


def check_for_study(source: Vocabulary, target: Vocabulary) -> None:
    """Refuse also a lost BOS, since a study encodes its text with the tokenizer as it is given."""
    if fitted(source, target).bos_id != target.bos_id:
        raise InputError(
            f"{source.origin} was trained with BOS before each text, and {target.origin} adds "
            "none. Run `recovery transplant` on the two, which restores it, and give the folder "
            "that it writes as the recipe's `tokenizer`."
        )


def tokenizer_warnings(target: Vocabulary) -> list[str]:
    """Return the oddities of a fitted tokenizer, none of which makes the model wrong."""
    warnings = added_token_warnings(target.backend, target.decode)
    if (written := _arithmetic_in(target)) != _ARITHMETIC:
        warnings.append(
            f"Like the model's own tokenizer, the new one turns {_ARITHMETIC!r} into {written!r}."
        )
    return warnings


def _arithmetic_in(vocabulary: Vocabulary) -> str:
    return vocabulary.decode(vocabulary.encode(_ARITHMETIC)).removeprefix(" ")
