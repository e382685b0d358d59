"""CSV and TSV. Rows are numbered as a spreadsheet numbers them."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from data_gen.base.errors import InputError
from data_gen.base.tables.table import Table, locate, missing_columns, spelling, truth

_DELIMITERS = ",;\t|"
_TITLE_LINES = 100
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|$)")


@dataclass(frozen=True)
class Header:
    delimiter: str
    width: int
    positions: dict[str, int]
    row: int
    # Where the next row starts, in bytes.
    end: int
    # "a, b, c": the space belongs to the delimiter and not to the cell.
    spaced: bool
    required: list[str]


def read_delimited(
    source: str, data: bytes, required: Sequence[str], optional: Sequence[str]
) -> Table:
    header = find_header(source, data, required, optional)
    return _read_rows(source, data, header)


def find_header(
    source: str, data: bytes, required: Sequence[str], optional: Sequence[str]
) -> Header:
    """The first line that names every required column, under any delimiter."""
    needed = {spelling(name) for name in required}
    closest: tuple[int, int, list[str]] = (-1, 0, [])
    matches = list(itertools.islice(_LINE.finditer(data), 2 * _TITLE_LINES))
    lines = [match[0][:100_000].decode(errors="replace").rstrip("\r\n") for match in matches]
    for row, line in enumerate(lines[:_TITLE_LINES], 1):
        for delimiter in _DELIMITERS:
            cells = _cells(line, delimiter)
            found = len(needed & set(map(spelling, cells)))
            if found == len(needed):
                positions = locate(cells, [*required, *optional], f"{source}, row {row}")
                _refuse_data_above(source, lines, row, delimiter, [positions[n] for n in required])
                spaced = f"{delimiter} " in line
                end = matches[row - 1].end()
                return Header(delimiter, len(cells), positions, row, end, spaced, sorted(needed))
            if (found, len(cells)) > closest[:2]:
                closest = found, len(cells), cells
    raise missing_columns(source, required, closest[2])


def _read_rows(source: str, data: bytes, header: Header) -> Table:
    stream = io.BytesIO(data)
    stream.seek(header.end)
    # Latin-1 passes every byte through, so that only the columns in use have to be UTF-8.
    text = io.TextIOWrapper(stream, encoding="latin-1", newline="")
    # Joining files leaves their byte-order marks and their headers among the rows.
    lines = (line.removeprefix("\xef\xbb\xbf") for line in text)
    reader = csv.reader(
        lines, delimiter=header.delimiter, strict=True, skipinitialspace=header.spaced
    )
    csv.field_size_limit(max(csv.field_size_limit(), min(len(data), 2**31 - 1)))
    values: dict[int, list[bytes]] = {position: [] for position in header.positions.values()}
    rows, row = [], header.row
    try:
        for row, cells in enumerate(reader, header.row + 1):
            if not "".join(cells).strip(" \t\r\n"):
                continue
            if _is_header(cells, header, f"{source}, row {row}"):
                continue
            if len(cells) != header.width:
                if "".join(cells[header.width :]).strip():
                    raise InputError(
                        f"{source}, row {row}: it has {len(cells)} cells, but the header has "
                        f"{header.width}. Put quotes around text that holds {header.delimiter!r}."
                    )
                cells += [""] * (header.width - len(cells))
            rows.append(row)
            for position, column in values.items():
                column.append(cells[position].encode("latin-1"))
    except csv.Error as error:
        raise InputError(
            f"{source}, row {row + 1}: a quoted cell is not closed properly ({error}). "
            "Close it, and double any quotes inside it."
        ) from None
    columns = {
        name: pa.chunked_array([values[position]], pa.binary())
        for name, position in header.positions.items()
    }
    return Table(source, columns, np.array(rows, dtype=np.int64), "row")


def _is_header(cells: list[str], header: Header, place: str) -> bool:
    if header.required[0] not in "".join(cells).lower():
        return False
    names = [spelling(cell.encode("latin-1").decode(errors="replace")) for cell in cells]
    if not set(header.required) <= set(names):
        return False
    if any(names[at : at + 1] != [spelling(name)] for name, at in header.positions.items()):
        raise InputError(
            f"{place}: a second header, with its columns in another order than the first. Give the "
            "joined files the same columns."
        )
    return True


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _refuse_data_above(
    source: str, lines: Sequence[str], header_row: int, delimiter: str, required: Sequence[int]
) -> None:
    """Sorting a sheet can carry its header down among the rows, which are then no title.

    A title may hold delimiters too, but neither a truth value nor a value from the column below.
    """
    filled = {}
    for row, line in enumerate(lines, 1):
        cells = _cells(line, delimiter)
        if all(position < len(cells) and cells[position].strip() for position in required):
            filled[row] = {(position, cells[position]) for position in required}
    below = {cell for row, values in filled.items() if row > header_row for cell in values}
    for row, values in filled.items():
        if row < header_row and (values & below or any(truth(v) is not None for _, v in values)):
            raise InputError(
                f"{source}, row {row}: this looks like data, but the header is below it, in row "
                f"{header_row}. Move the header to the top, or remove the row."
            )
