"""What would make a transplanted model wrong, and what its users merely need to know.

A fault that can be mended never gets here: `Vocabulary` mends a decoder, and `with_chat_of`
restores a BOS. Any other is refused from the tokenizers alone, so a study finds it in its plan.
"""

from pathlib import Path

from data_gen.base.errors import InputError
from recovery.models import files
from recovery.tokens.spelling import check_decoder, misspelled_words
from recovery.tokens.thinking import closing_tag
from recovery.tokens.turn_tokens import turn_tokens, with_chat_of
from recovery.tokens.vocabulary import Vocabulary

_ARITHMETIC = "Q: 10 + 2 - 3,456.789 = ?; A:\n1"
# A stored transplant.json may list faults among its warnings. They begin with these words.
_MENDED_ON_READING = "transformers decodes the added token"
_FAULTS = ("The model was trained with BOS", "The new tokenizer turns")


def fitted(source: Vocabulary, target: Vocabulary) -> Vocabulary:
    """The tokenizer that the transplanted model gets. One that would spoil it is refused."""
    target = with_chat_of(source, target)
    if (written := _written(target)) not in (_ARITHMETIC, _written(source)):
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
    """A study counts and encodes its text with the tokenizer as given, so that needs the BOS."""
    if fitted(source, target).bos_id != target.bos_id:
        raise InputError(
            f"{source.origin} was trained with BOS before each text, and {target.origin} adds "
            "none. Run `recovery transplant` on the two, which restores it, and give the folder "
            "that it writes as the recipe's `tokenizer`."
        )


def inherited_warnings(target: Vocabulary) -> list[str]:
    """A fitted tokenizer changes the sample only where the model's own did the same."""
    if (written := _written(target)) == _ARITHMETIC:
        return []
    return [f"Like the model's own tokenizer, the new one turns {_ARITHMETIC!r} into {written!r}."]


def transplant_warnings(folder: Path) -> list[str]:
    """What the users of the model in `folder` should be told. Only a transplant has any."""
    summary = files.read_config(folder / files.TRANSPLANT)
    found = [one for one in summary.get("warnings", ()) if not one.startswith(_MENDED_ON_READING)]
    if "chat" in summary and (folder / files.TOKENIZER).is_file():
        vocabulary = Vocabulary.load(folder)
        found += [
            f"The chat template writes {name}, but the tokenizer has no token {closer} to end the "
            "model's thoughts. If the source had one, transplant the model again."
            for name in turn_tokens(vocabulary)
            if (closer := closing_tag(name)) and vocabulary.backend.token_to_id(closer) is None
        ]
    return found


def transplant_faults(folder: Path) -> list[str]:
    """The warnings in `folder` that describe a wrong model, which only a new transplant mends."""
    stored = files.read_config(folder / files.TRANSPLANT).get("warnings", ())
    return [one for one in stored if one.startswith(_FAULTS)]


def refuse_faulty(folder: Path) -> None:
    if faults := transplant_faults(folder):
        raise InputError(
            f"The transplant in {folder} is faulty. {faults[0]} Repeat `recovery transplant`, "
            "which restores a BOS and refuses what it cannot mend. A study then takes the new "
            "folder as its `tokenizer`."
        )


def _written(vocabulary: Vocabulary) -> str:
    return vocabulary.decode(vocabulary.encode(_ARITHMETIC)).removeprefix(" ")
