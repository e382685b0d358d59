"""The errors whose messages are meant for the user."""

from data_gen.base.credentials import redacted


class Explained(Exception):
    """A message may quote a library's error or the user's input, and so a credential."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(redacted(str(part)) for part in parts))


class InputError(Explained, ValueError):
    """Bad input. The message names the file, the field or line, and the remedy."""


class Unreachable(InputError):
    """The hub could not be asked, so the input may well be right."""


class StageFailed(Explained, RuntimeError):
    """A stage could not go on, for a reason that the message gives."""


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(f"{what}. Install it with: pip install 'tokenizer-recovery[{extra}]'")
