"""Cutting a run of ids into sequences."""


def windows(count: int, length: int) -> list[slice]:
    """Return slices that overlap by one id, so that every id but the first is predicted once."""
    return [slice(start, start + length) for start in range(0, count - 1, length - 1)]
