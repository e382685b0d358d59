"""The encoding that a file's first bytes announce, as Windows programs write them."""

import codecs

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}


def wide_encoding(start: bytes) -> str | None:
    return next((name for marks, name in _MARKS.items() if start.startswith(marks)), None)
