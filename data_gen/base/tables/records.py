"""JSON Lines, or one JSON array of records. A dotted name reaches into nested objects."""

import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from data_gen.base.errors import InputError
from data_gen.base.tables.table import Table, locate, missing_columns, spelling

# Under this key a record lists those that it holds twice.
_REPEATED = "\0repeated"


def read_records(
    source: str, data: bytes, required: Sequence[str], optional: Sequence[str]
) -> Table:
    table = _read_rows(source, data, [*required, *optional])
    if len(table) and any(name not in table.columns for name in required):
        filled = [key for key, value in first_record(source, data).items() if value is not None]
        raise missing_columns(source, required, filled)
    return table


def first_record(source: str, data: bytes) -> dict[str, Any]:
    return next((record for _, record in _records(source, data)), {})


def stored_values(source: str, data: bytes, name: str) -> list[Any]:
    return [_find(record, name, source)[1] for _, record in _records(source, data)]


def _read_rows(source: str, data: bytes, wanted: Sequence[str]) -> Table:
    values: dict[str, list[str | None]] = {name: [] for name in wanted}
    rows = []
    word = "record" if is_array(data) else "line"
    # Most records have the same keys, so names are matched once for each layout.
    layouts: dict[tuple[str, ...], dict[str, str]] = {}
    for row, record in _records(source, data):
        rows.append(row)
        layout, place = tuple(record), f"{source}, {word} {row}"
        for key in record.get(_REPEATED, ()):
            if spelling(key) in map(spelling, wanted):
                raise InputError(f"{place}: the key {key!r} appears twice. Keep one of them.")
        if layout not in layouts:
            layouts[layout] = {name: _find(record, name, place)[0][0] for name in wanted}
        for name, key in layouts[layout].items():
            value = _find(record, name, place)[1] if "." in name else record.get(key)
            if isinstance(value, dict) and _REPEATED in value:
                raise InputError(f"{place}: {name} holds a key twice. Keep one of them.")
            values[name].append(as_text(value))
    # As bytes, so that a lone surrogate is refused later like any other broken text.
    columns = {
        name: pa.chunked_array(
            [[text and text.encode(errors="surrogatepass") for text in column]], pa.binary()
        )
        for name, column in values.items()
        if any(text is not None for text in column)
    }
    return Table(source, columns, np.array(rows, dtype=np.int64), word)


def is_array(data: bytes) -> bool:
    return data[:4096].lstrip().startswith(b"[")


def _records(source: str, data: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    parsed: Iterator[tuple[int, Any]]
    if is_array(data):
        word, parsed = "record", enumerate(_parse(source, data, 1), 1)
    else:
        lines = enumerate(io.BytesIO(data), 1)
        word, parsed = "line", ((n, _parse(source, line, n)) for n, line in lines if line.strip())
    for row, record in parsed:
        if not isinstance(record, dict):
            raise InputError(f"{source}, {word} {row}: this is not a JSON object. Write one a row.")
        yield row, record


def _noting_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        record[_REPEATED] = [key for key, n in Counter(key for key, _ in pairs).items() if n > 1]
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_noting_repeats)


def _parse(source: str, text: bytes, line: int) -> Any:
    try:
        # Only the fields in use have to be UTF-8.
        # Joining files leaves their byte-order marks at the start of a line.
        return _DECODER.decode(text.decode(errors="surrogateescape").lstrip("\ufeff").rstrip())
    except json.JSONDecodeError as error:
        line, cause = line + error.lineno - 1, f"{error.msg}, column {error.colno}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise InputError(
        f"{source}, line {line}: not valid JSON ({cause}). Write one whole object on each line."
    )


def _find(record: Any, name: str, place: str) -> tuple[tuple[str, ...], Any]:
    """The keys as this record writes them, and the value there."""
    path = []
    for part in name.split("."):
        inner = record if isinstance(record, dict) else {}
        position = locate(inner, [part], place).get(part)
        key = part if position is None else list(inner)[position]
        if key in inner.get(_REPEATED, ()):
            raise InputError(f"{place}: the key {key!r} appears twice. Keep one of them.")
        path.append(key)
        record = inner.get(key)
    return tuple(path), record


def as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        return "; ".join(as_text(entry) or "" for entry in value)
    if isinstance(value, float) and 1e-6 <= abs(value) < 1e-4:
        return np.format_float_positional(value)
    if isinstance(value, float):
        return None if value != value else repr(value).removesuffix(".0")
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)
