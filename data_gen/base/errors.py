"""The errors whose messages are meant for the user."""

from data_gen.base.credentials import redacted


class Explained(Exception):
    """An error with a message for the user, from which any credential has been removed."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(redacted(str(part)) for part in parts))


class InputError(Explained, ValueError):
    """The input is bad. The message names the file, the field or line, and the remedy."""


class Unreachable(InputError):
    """The hub could not be asked, so the input may well be right."""


class StageFailed(Explained, RuntimeError):
    """A stage could not go on, for a reason that the message gives."""


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(f"{what}. Install it with: pip install 'tokenizer-recovery[{extra}]'")
