"""Opening a table: its kind and its encoding come from its bytes, never from its name."""

import codecs
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from data_gen.base.byte_order import wide_encoding
from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path
from data_gen.base.tables.delimited import read_delimited
from data_gen.base.tables.records import first_record, is_array, read_records, stored_values
from data_gen.base.tables.table import Table, locate, missing_columns

MAX_LINE_BYTES = 32_000_000

_OTHER_KINDS = {
    b"PK\x03\x04": "a workbook or zip archive. Save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x1f\x8b": "compressed. Unpack it with gunzip",
}
_JSON_START = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\]])')
# Records under a stray first line should be refused as JSON. CSV would double this quote.
_JSON_LINE = re.compile(rb'^\{"[^"]', re.MULTILINE)


class TableFile:
    def __init__(self, path: PathText) -> None:
        self.source = str(path)
        try:
            data = user_path(path).read_bytes()
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}. Give a CSV, TSV, JSON Lines or Parquet file."
            ) from None
        for start, kind in _OTHER_KINDS.items():
            if data.startswith(start):
                raise InputError(f"{path}: this is {kind}.")
        self._is_parquet = data.startswith(b"PAR1")
        self._data = data if self._is_parquet else self._as_utf8(data)
        self._is_json = not self._is_parquet and bool(
            _JSON_START.match(self._data) or _JSON_LINE.search(self._data, endpos=300)
        )
        if self._is_json and b"\n" not in self._data:
            self._data = self._data.replace(b"\r", b"\n")
        if not (self._is_parquet or is_array(self._data)):
            self._refuse_long_line()

    def first_record(self) -> dict[str, Any]:
        """For telling kinds of JSON file apart; empty for any other file."""
        return first_record(self.source, self._data) if self._is_json else {}

    def lines(self) -> list[bytes]:
        """Of delimited text, for a layout that has no header; none for any other file."""
        return [] if self._is_json or self._is_parquet else self._data.splitlines()

    def nested(self, table: Table, name: str) -> list[Any]:
        """A column of what `read` gave, with lists and objects as they are stored."""
        if self._is_json:
            return stored_values(self.source, self._data, name)
        return table.columns[name].to_pylist() if self._is_parquet else table.text(name).to_pylist()

    def read(self, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
        if not self._data or self._data.isspace():
            raise InputError(f"{self.source}: the file is empty. Check how it was written.")
        if self._is_parquet:
            table = self._read_parquet(required, optional)
        else:
            read = read_records if self._is_json else read_delimited
            table = read(self.source, self._data, required, optional)
        if not len(table):
            raise InputError(f"{self.source}: the table has no rows. Check how it was written.")
        return table

    def _refuse_long_line(self) -> None:
        data, start = self._data, 0
        while (end := start + MAX_LINE_BYTES + 1) <= len(data):
            last = max(data.rfind(mark, start, end) for mark in (b"\n", b"\r"))
            if last < 0:
                line = data.count(b"\n", 0, start) + 1
                raise InputError(
                    f"{self.source}, line {line} is longer than {MAX_LINE_BYTES:,} bytes. "
                    "Put one row on each line."
                )
            start = last + 1

    def _read_parquet(self, required: Sequence[str], optional: Sequence[str]) -> Table:
        try:
            file = pyarrow.parquet.ParquetFile(pa.BufferReader(self._data))
            header = file.schema_arrow.names
            positions = locate(header, [*required, *optional], self.source)
            if any(name not in positions for name in required):
                raise missing_columns(self.source, required, header)
            cells = file.read([header[position] for position in positions.values()])
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{self.source}: not a whole Parquet file ({error}). Write or copy it again."
            ) from None
        columns = {name: cells[header[position]] for name, position in positions.items()}
        return Table(self.source, columns, np.arange(1, cells.num_rows + 1), "row")

    def _as_utf8(self, data: bytes) -> bytes:
        encoding = wide_encoding(data)
        # Without a mark, UTF-16 shows in the zero byte beside every Latin letter.
        even, odd = data[0:200:2].count(0), data[1:200:2].count(0)
        if encoding is None and max(even, odd) > len(data[:200]) / 4:
            encoding = "utf-16-le" if odd > even else "utf-16-be"
        if encoding:
            try:
                data = data.decode(encoding).encode()
            except UnicodeError:
                raise InputError(
                    f"{self.source}: not whole {encoding.upper()} text. Save it again as UTF-8."
                ) from None
        while data.startswith(codecs.BOM_UTF8):
            data = data.removeprefix(codecs.BOM_UTF8)
        return data
