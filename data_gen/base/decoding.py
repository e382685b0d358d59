"""Turning the bytes of a user's file into text."""

import io
import json
import re

_SURROGATE = re.compile("[\ud800-\udfff]")


def decoded(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32 as `json.loads` would."""
    return data.decode(json.detect_encoding(data))


def text_stream(raw: io.BufferedReader) -> io.TextIOWrapper:
    """Read the same encodings line by line, with any kind of line end.

    A byte that is not UTF-8 becomes a lone surrogate, so that the reader can name its line.
    """
    return io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), errors="surrogateescape")


def has_surrogate(text: str) -> bool:
    return not text.isascii() and bool(_SURROGATE.search(text))
