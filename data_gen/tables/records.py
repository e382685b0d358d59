"""JSON Lines, or one JSON array of records. A dotted name reaches into nested objects.

Arrow reads files whose lines all resemble the first; the rest are read line by line.
"""

import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from data_gen.errors import InputError
from data_gen.tables.table import Table, locate, missing_columns, positions_of

_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def read_records(
    source: str, data: bytes, required: Sequence[str], optional: Sequence[str]
) -> Table:
    wanted = [*required, *optional]
    table = (
        read_with_arrow(source, data, wanted)
        # A column that starts with 0 may go on with 0.5.
        or read_with_arrow(source, data, wanted, whole=pa.float64())
        or read_with_python(source, data, wanted)
    )
    if len(table) and any(name not in table.columns for name in required):
        filled = [key for key, value in first_record(source, data).items() if value is not None]
        raise missing_columns(source, required, filled)
    return table


def first_record(source: str, data: bytes) -> dict[str, Any]:
    return next((record for _, record in _records(source, data)), {})


def read_with_arrow(
    source: str, data: bytes, wanted: Sequence[str], whole: pa.DataType = _ARROW_TYPES[int]
) -> Table | None:
    if is_array(data):
        return None
    first = first_record(source, data)
    paths, types = {}, {}
    for name in wanted:
        paths[name], value = _find(first, name, source)
        if value is not None and type(value) not in _ARROW_TYPES:
            return None
        types[paths[name]] = (_ARROW_TYPES | {int: whole}).get(type(value), pa.string())
    try:
        cells = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(block_size=1 << 22),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(_fields(types)), unexpected_field_behavior="ignore"
            ),
        )
        cells.validate(full=True)
    except pa.ArrowInvalid:
        return None
    columns = {}
    for name, path in paths.items():
        column = pc.struct_field(cells[path[0]], list(path[1:])) if path[1:] else cells[path[0]]
        if 0 < column.null_count < len(column):
            return None
        # A float would change a long id, or write it with an exponent.
        if pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= 1e9:
            return None
        if not column.null_count:
            columns[name] = column
    lines = _filled_lines(data)
    return Table(source, columns, lines, "line") if len(lines) == cells.num_rows else None


def read_with_python(source: str, data: bytes, wanted: Sequence[str]) -> Table:
    values: dict[str, list[str | None]] = {name: [] for name in wanted}
    rows = []
    word = "record" if is_array(data) else "line"
    # Most records have the same keys, so names are matched once for each layout.
    layouts: dict[tuple[str, ...], dict[str, str]] = {}
    for row, record in _records(source, data):
        rows.append(row)
        layout, place = tuple(record), f"{source}, {word} {row}"
        if layout not in layouts:
            layouts[layout] = {name: _find(record, name, place)[0][0] for name in wanted}
        for name, key in layouts[layout].items():
            value = _find(record, name, place)[1] if "." in name else record.get(key)
            values[name].append(_as_text(value))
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


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _parse(source: str, text: bytes, line: int) -> Any:
    try:
        # Joining files leaves their byte-order marks at the start of a line.
        return _DECODER.decode(text.decode().lstrip("\ufeff").rstrip())
    except UnicodeDecodeError:
        raise InputError(f"{source}, line {line}: not UTF-8. Save the file as UTF-8.") from None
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
        path.append(key)
        record = inner.get(key)
    return tuple(path), record


def _fields(types: dict[tuple[str, ...], pa.DataType]) -> list[pa.Field]:
    fields = []
    for key in dict.fromkeys(path[0] for path in types):
        inner = {path[1:]: kind for path, kind in types.items() if path[0] == key}
        fields.append(pa.field(key, inner[()] if () in inner else pa.struct(_fields(inner))))
    return fields


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        return "; ".join(_as_text(entry) or "" for entry in value)
    if isinstance(value, float):
        return None if value != value else repr(value).removesuffix(".0")
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)


def _filled_lines(data: bytes) -> np.ndarray:
    ends = positions_of("\n", np.frombuffer(data, np.uint8))
    lengths = np.diff(ends, prepend=-1, append=len(data)) - 1
    # No object is shorter than "{}", and an empty line holds at most a carriage return.
    return np.flatnonzero(lengths > 1) + 1
