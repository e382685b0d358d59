"""What a stored transplant's users should be told, and whether its model is wrong."""

from pathlib import Path
from typing import Literal

from data_gen.base.errors import InputError
from recovery.models import files
from recovery.tokens.thinking import closing_tag
from recovery.tokens.turn_tokens import turn_tokens
from recovery.tokens.vocabulary import Vocabulary

Outcome = Literal["harmless", "mended", "faulty"]

# Transplants of format 1 stored warnings that begin with these texts, where one is now mended or
# refused. Each is either mended as the tokenizer is read, or describes a wrong model.
_STORED_TEXTS: dict[str, Outcome] = {
    "transformers decodes the added token": "mended",
    "The model was trained with BOS": "faulty",
    "The new tokenizer turns": "faulty",
}


def transplant_warnings(folder: Path) -> list[str]:
    """Return what the users of the model in `folder` should be told. Only a transplant has any."""
    summary = files.read_config(folder / files.TRANSPLANT)
    found = [one for one in summary.get("warnings", ()) if _outcome(one) != "mended"]
    if "chat" in summary and (folder / files.TOKENIZER).is_file():
        vocabulary = Vocabulary.load(folder)
        # A template may write <think> although the tokenizer lacks </think>.
        found += [
            f"The chat template writes {name}, but the tokenizer has no token {closer} to end the "
            "model's thoughts. If the source had one, transplant the model again."
            for name in turn_tokens(vocabulary)
            if (closer := closing_tag(name)) and vocabulary.backend.token_to_id(closer) is None
        ]
    return found


def refuse_faulty(folder: Path) -> None:
    """Refuse a transplant whose warnings describe a wrong model, which only a new one mends."""
    for warning in files.read_config(folder / files.TRANSPLANT).get("warnings", ()):
        if _outcome(warning) == "faulty":
            raise InputError(
                f"The transplant in {folder} is faulty. {warning} Repeat `recovery transplant`, "
                "which restores a BOS and refuses what it cannot mend. In a study, give the new "
                "folder as `tokenizer`, since it holds the mended one."
            )


def _outcome(warning: str) -> Outcome:
    for beginning, outcome in _STORED_TEXTS.items():
        if warning.startswith(beginning):
            return outcome
    return "harmless"
