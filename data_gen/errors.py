"""The one error that is the user's to fix."""


class InputError(ValueError):
    """Bad input. The message names the file, the field or line, and the remedy."""
