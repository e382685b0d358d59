"""CSV and TSV. Rows are numbered as a spreadsheet numbers them."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from data_gen.base.errors import InputError
from data_gen.base.tables.table import Table, locate, missing_columns, spelling, text_column

_DELIMITERS = ",;\t|"
_TITLE_LINES = 100
_LONGEST_CELL = 2**31 - 1


@dataclass(frozen=True)
class _Header:
    row: int
    delimiter: str
    # In "a, b, c" the space belongs to the delimiter and not to the cell.
    is_spaced: bool
    names: list[str]


def read_delimited(
    source: str, lines: Iterator[str], required: Sequence[str], optional: Sequence[str]
) -> Table:
    csv.field_size_limit(_LONGEST_CELL)
    header = _take_header(source, lines, required)
    positions = locate(header.names, [*required, *optional], f"{source}, row {header.row}")
    texts: dict[str, list[str]] = {name: [] for name in positions}
    rows = []
    # Looking for this word spares nearly all rows the slower comparison with the header.
    header_word = spelling(required[-1]).partition("_")[0]
    for row, cells in _rows(source, lines, header):
        if header_word in "".join(cells).casefold() and _names_all(cells, required):
            # Files that were joined leave their headers among the rows.
            if locate(cells, list(positions), f"{source}, row {row}") != positions:
                raise InputError(
                    f"{source}, row {row}: a second header, with its columns in another order "
                    "than the first. Give the joined files the same columns."
                )
            continue
        rows.append(row)
        for name, position in positions.items():
            texts[name].append(cells[position])
    columns = {name: text_column(column) for name, column in texts.items()}
    return Table(source, columns, np.array(rows, dtype=np.int64), "row")


def _take_header(source: str, lines: Iterator[str], required: Sequence[str]) -> _Header:
    """Read up to the first line that names every required column, under any delimiter."""
    above: list[str] = []
    for row, line in enumerate(islice(lines, _TITLE_LINES), start=1):
        for delimiter in _DELIMITERS:
            if _names_all(names := _cells(line, delimiter), required):
                header = _Header(row, delimiter, f"{delimiter} " in line, names)
                _refuse_rows_above(source, above, header, required)
                return header
        above.append(line)
    if any(line.startswith('{"') for line in above):
        raise InputError(
            f"{source}, line 1: not valid JSON, though later lines are. "
            "Leave only one object on each line."
        )
    needed = set(map(spelling, required))
    nearest = max(
        (_cells(line, delimiter) for line in above for delimiter in _DELIMITERS),
        key=lambda cells: (len(needed.intersection(map(spelling, cells))), len(cells)),
    )
    raise missing_columns(source, required, nearest)


def _refuse_rows_above(
    source: str, above: Sequence[str], header: _Header, required: Sequence[str]
) -> None:
    """Refuse a title that could be a row, since sorting a sheet can carry its header down."""
    needed = set(locate(header.names, required, f"{source}, row {header.row}").values())
    for row, line in enumerate(above, start=1):
        filled = {at for at, cell in enumerate(_cells(line, header.delimiter)) if cell.strip()}
        if len(filled) > 1 and filled >= needed:
            raise InputError(
                f"{source}, row {row}: this looks like data, but the header is below it, in row "
                f"{header.row}. Move the header to the top. If it is a title, quote or remove it."
            )


def _rows(source: str, lines: Iterator[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not empty, with its number and a cell for every column."""
    reader = csv.reader(
        lines, delimiter=header.delimiter, skipinitialspace=header.is_spaced, strict=True
    )
    row, width = header.row, len(header.names)
    try:
        for row, cells in enumerate(reader, start=header.row + 1):
            if len(cells) > width and "".join(cells[width:]).strip():
                raise InputError(
                    f"{source}, row {row}: it has {len(cells)} cells, but the header has "
                    f"{width}. Put quotes around text that holds {header.delimiter!r}."
                )
            if "".join(cells).strip():
                yield row, cells + [""] * (width - len(cells))
    except csv.Error as error:
        raise InputError(
            f"{source}, row {row + 1}: a quoted cell is not closed properly ({error}). "
            "Close it, and double any quotes inside it."
        ) from None


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _names_all(cells: Sequence[str], required: Sequence[str]) -> bool:
    return set(map(spelling, required)) <= set(map(spelling, cells))
