"""A report's table on a terminal, with no word or figure broken across lines."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from evals.report.document import Cell, Table
from evals.report.escapes import one_line
from recovery.cli.output import console, plain_table

# Two columns are parted by their padding and by a blank rule.
_GAP = 3


def print_table(found: Table, *, titled: bool = False) -> None:
    """Print each interval under its estimate, and columns that do not fit in a table below."""
    out = console()
    rows = [[_text(cell) for cell in row] for row in found.rows]
    header = list(map(one_line, found.header))
    least = [
        _least_width(name, [row[column].plain for row in rows], column < found.words)
        for column, name in enumerate(header)
    ]
    for number, columns in enumerate(_parts(least, found.words, out.width)):
        table = plain_table(*(header[c] for c in columns), right=header[found.words :])
        if titled and number == 0:
            table.title = one_line(found.title)
        for row in rows:
            table.add_row(*(row[c] for c in columns))
        # Left to itself, rich narrows the widest column first, though it may hold one long word.
        spare = out.width + 1 - sum(least[c] + _GAP for c in columns)
        if spare >= 0:
            for shown, c in zip(table.columns, columns, strict=True):
                lines = (line for row in rows for line in row[c].plain.splitlines())
                shown.width = min(_widest([header[c], *lines]), least[c] + spare)
                spare -= shown.width - least[c]
        if number > 0:
            out.print()
        out.print(table)


def _text(cell: str | Cell) -> Text:
    if isinstance(cell, str):
        cell = Cell(cell)
    detail = f"\n{one_line(cell.detail)}" if cell.detail else ""
    return Text.assemble(one_line(cell.text), (detail, "dim"))


def _least_width(header: str, cells: Sequence[str], holds_words: bool) -> int:
    """Return a column's longest piece. Words may wrap, and figures only after a comma."""
    pieces = [
        piece
        for cell in cells
        for line in cell.splitlines()
        for piece in (line.split() if holds_words else line.replace(", ", ",\n").splitlines())
    ]
    return _widest([*header.split(), *pieces])


def _widest(texts: Sequence[str]) -> int:
    return max([1, *map(cell_len, texts)])


def _parts(least: Sequence[int], words: int, width: int) -> list[list[int]]:
    """Divide the columns into tables that fit. Each repeats those of words, which name the rows."""
    parts = [list(range(words))]
    for column in range(words, len(least)):
        needed = sum(least[c] + _GAP for c in (*parts[-1], column)) - 1
        if needed > width and len(parts[-1]) > words:
            parts.append(list(range(words)))
        parts[-1].append(column)
    return parts
