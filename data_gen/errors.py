"""The errors that are the user's to fix."""


class InputError(ValueError):
    """Bad input. The message names the file, the field or line, and the remedy."""


class Unreachable(InputError):
    """The hub could not be asked, so the input may well be right."""
