"""One model's results as columns, and two models' results matched prompt by prompt."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_gen.base.errors import InputError
from data_gen.problems import COLUMN_TASKS

# These columns describe the question, so matched rows must agree on them. All but the first two
# come from lm-evaluation-harness logs.
QUESTION_COLUMNS = ("prompt", "problem", "prompt_hash", "request", "target", "metric", "filter")


@dataclass(frozen=True, eq=False)
class Results:
    """One model's results, with a row for each prompt in the order of the file.

    A file's results have item and format (text), and correct (bool). They may also have extracted
    and choice_correct (bool), answer_logprob (float), digits and carries (int), and task, problem,
    prompt, answer and completion (text; a list of answers is joined by "; "). Results that are not
    right or wrong have a score in the place of correct, and may have a weight (both float).
    """

    source: str
    table: pa.Table
    # For messages, these give each row's place in its file, and the file's word for such a place.
    rows: np.ndarray
    row_word: str = "row"

    @classmethod
    def from_columns(cls, source: str, **columns: Any) -> Self:
        """Make results from columns in memory, which already have the right types."""
        table = pa.table(columns)
        return cls(source, table, np.arange(1, table.num_rows + 1))

    def __len__(self) -> int:
        return self.table.num_rows

    def has(self, name: str) -> bool:
        return name in self.table.column_names

    def column(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy()

    def row(self, index: int) -> dict[str, Any]:
        return self.table.slice(index, 1).to_pylist()[0]

    def levels(self, name: str) -> list[Any]:
        """Return the column's distinct values, in order of first appearance."""
        return pc.unique(self.table[name]).to_pylist()

    @property
    def accuracy(self) -> float:
        return float(self.column("correct").mean())

    def select(self, rows: np.ndarray) -> Self:
        """Keep the rows of a boolean mask, or those at the given positions."""
        positions = np.flatnonzero(rows) if rows.dtype == bool else rows
        return type(self)(
            self.source, self.table.take(positions), self.rows[positions], self.row_word
        )

    def with_table(self, table: pa.Table) -> Self:
        """Give the same rows other columns, without sorting them again."""
        results = type(self)(self.source, table, self.rows, self.row_word)
        vars(results)["keys"] = self.keys
        return results

    def place(self, index: int) -> str:
        return f"{self.source}, {self.row_word} {self.rows[index]}"

    def name(self, index: int) -> str:
        row = self.row(index)
        return f"item {row['item']!r}, format {row['format']!r}"

    @cached_property
    def keys(self) -> "Keys":
        return _sorted_keys(self)


@dataclass(frozen=True, eq=False)
class Keys:
    """The rows sorted by item and format, so that no figure depends on the order of a file."""

    items: pa.Array
    formats: pa.Array
    # For each sorted prompt, these give its row in the file and its place in the two lists above.
    order: np.ndarray  # [prompt]
    item_index: np.ndarray  # [prompt]
    format_index: np.ndarray  # [prompt]

    def same_as(self, other: "Keys") -> bool:
        return self is other or (
            np.array_equal(self.item_index, other.item_index)
            and np.array_equal(self.format_index, other.format_index)
            and self.items.equals(other.items)
            and self.formats.equals(other.formats)
        )

    def labels(self) -> pa.Array:
        separator = pa.scalar("\0", pa.large_string())
        return pc.binary_join_element_wise(
            self.items.take(self.item_index), self.formats.take(self.format_index), separator
        )


@dataclass(frozen=True, eq=False)
class Pair:
    """Both arms at one stage. Their rows may be in any order, but must be the same prompts."""

    subject: Results
    comparator: Results

    def __post_init__(self) -> None:
        check_same_prompts(self.subject, self.comparator)

    def has(self, name: str) -> bool:
        return self.subject.has(name) and self.comparator.has(name)

    def first_items(self, count: int) -> "Pair":
        """Keep the first items, in the order of the subject's file."""
        return self._select(_codes(self.subject.table["item"])[0] < count)

    def on_items(self, items: Sequence[str]) -> "Pair":
        return self._select(np.isin(self.subject.column("item"), items))

    def where(self, name: str, value: Any) -> "Pair":
        """Keep one stratum, such as where("task", "addition"), by the subject's column."""
        return self._select(self.subject.column(name) == value)

    def with_meaningful(self, name: str) -> "Pair":
        """Keep the rows that the column describes. Tasks without carries would pass for easy."""
        if name != "carries" or not self.subject.has("task"):
            return self
        return self._select(np.isin(self.subject.column("task"), COLUMN_TASKS))

    def _select(self, mask: np.ndarray) -> "Pair":
        matched = np.empty_like(mask)
        matched[self.comparator.keys.order] = mask[self.subject.keys.order]
        return Pair(self.subject.select(mask), self.comparator.select(matched))


def check_same_prompts(first: Results, second: Results) -> None:
    if first is second:
        return
    if not first.keys.same_as(second.keys):
        _refuse_unmatched(first, second)
        _refuse_unmatched(second, first)
    for name in QUESTION_COLUMNS:
        if first.has(name) and second.has(name):
            _check_same_text(first, second, name)


def _refuse_unmatched(results: Results, other: Results) -> None:
    found = pc.is_in(results.keys.labels(), value_set=other.keys.labels())
    unmatched = results.keys.order[~found.to_numpy(zero_copy_only=False)]
    if len(unmatched):
        index = int(unmatched.min())
        raise InputError(
            f"{results.place(index)}: {results.name(index)} is not in {other.source} "
            f"({len(unmatched):,} of {len(results):,} rows are unmatched). "
            "Score every model on the same prompts."
        )


def _check_same_text(first: Results, second: Results, name: str) -> None:
    partner = np.empty_like(first.keys.order)
    partner[first.keys.order] = second.keys.order
    ours = first.table[name]
    theirs = second.table[name].cast(pa.large_string()).combine_chunks()
    # Slices spare one more copy of a million prompts.
    for start in range(0, len(first), 20_000):
        matched = theirs.take(partner[start : start + 20_000])
        position = pc.index(pc.not_equal(ours.slice(start, 20_000), matched), True).as_py()
        if position >= 0:
            one, other = start + position, int(partner[start + position])
            texts = first.row(one)[name], second.row(other)[name]
            shared = len(os.path.commonprefix(texts))  # noqa: RUF071 (these are no paths)
            quoted = [repr(text[max(shared - 20, 0) : shared + 20]) for text in texts]
            raise InputError(
                f"{first.place(one)} and {second.place(other)}: the {name} of {first.name(one)} "
                f"differs ({quoted[0]} against {quoted[1]}). "
                "Score every model on the same prompts, with the same shots and settings."
            )


def _codes(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Return each row's position among the distinct values, and those as they first appear."""
    encoded = column.cast(pa.large_string()).combine_chunks().dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary


def _sorted_codes(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    codes, names = _codes(column)
    lowered = pc.utf8_lower(names)
    # Letter case is ignored, unless it is all that tells two items apart.
    if not lowered.equals(names) and len(pc.unique(lowered)) == len(names):
        names = lowered
    order = pc.sort_indices(names).to_numpy()
    rank = np.empty(len(names), dtype=np.int64)
    rank[order] = np.arange(len(names))
    return rank[codes], names.take(order)


def _sorted_keys(results: Results) -> Keys:
    item_index, items = _sorted_codes(results.table["item"])
    format_index, formats = _sorted_codes(pc.utf8_lower(results.table["format"]))
    key = item_index * len(formats) + format_index
    order = np.argsort(key)
    repeats = np.flatnonzero(np.diff(key[order]) == 0)
    if len(repeats):
        # The slower stable sort tells the first occurrence from its repeats.
        order = np.argsort(key, kind="stable")
        earliest = repeats[np.argmin(order[repeats + 1])]
        first, again = int(order[earliest]), int(order[earliest + 1])
        raise InputError(
            f"{results.place(again)}: {results.name(again)} is a duplicate of "
            f"{results.row_word} {results.rows[first]}. Keep one row a prompt, and one file for "
            "each model and seed."
        )
    return Keys(items, formats, order, item_index[order], format_index[order])
