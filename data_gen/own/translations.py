"""Finding translations that their numbers do not tie together, and that would leak across splits.

A translation keeps the answer and may spell numbers out. One such pair of rows can be chance, so
the file as a whole must show the pattern before any row counts.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice, permutations
from statistics import fmean

import regex

from data_gen.own.rows import OwnProblem

# With fewer different answers, two unrelated sets may share them all by chance.
_FEWEST_ANSWERS = 10
_NEARLY_ALL = 0.95
# A partial translation must reach this share of the file's different answers.
_LEAST_SHARE = 0.05
_TIMES_CHANCE = 2
_MOST_LANGUAGES = 64
# These two limits keep a large file with few answers quick.
_MOST_COMPARED = 200
_MOST_SAMPLED = 3_000
# Languages share names, short words and LaTeX's commands, so those are left out. Where a script
# has no spaces, each character counts as a word.
_WORD = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{lb=SA}]|(?<![\\\p{L}\p{M}])[\p{Ll}\p{Lo}][\p{L}\p{M}]{2,}"
)
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")


@dataclass(frozen=True, eq=False)
class _Row:
    problem: OwnProblem

    @property
    def answer(self) -> tuple[str, ...]:
        return self.problem.answer.values

    @cached_property
    def numbers(self) -> Counter[str]:
        """Count the question's numbers in ASCII digits, though the identity keeps each script's."""
        written = (re.sub(r"\d", lambda d: str(int(d[0])), n) for n in self.problem.numbers)
        return Counter(number.strip("0") for number in written)

    @cached_property
    def letters(self) -> frozenset[str]:
        return frozenset(_LETTERS.findall(self.problem.question.casefold()))

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(_WORD.findall(self.problem.question)) or self.letters

    def is_reworded(self, other: "_Row") -> bool:
        if self.problem.language is not None:
            return self.problem.language != other.problem.language
        return self.letters != other.letters


_Pair = tuple[_Row, _Row]


def untied_translations(problems: Sequence[OwnProblem]) -> list[tuple[OwnProblem, OwnProblem]]:
    """Return each row at risk, with a row of another split that it may translate."""
    rows = [_Row(problem) for problem in problems if problem.group is None]
    if len({row.answer for row in rows}) < _FEWEST_ANSWERS:
        return []
    index = _Index(rows)
    found: dict[_Row, _Row] = {}
    for row, other in [*_in_part(rows, index), *_in_whole(rows, index)]:
        if row.problem.split != other.problem.split:
            found.setdefault(row, other)
    return [(row.problem, found[row].problem) for row in rows if row in found]


class _Index:
    """The rows by their answer, and by their answer and each of their numbers."""

    def __init__(self, rows: Iterable[_Row]) -> None:
        self._rows: dict[tuple[tuple[str, ...], str | None], list[_Row]] = defaultdict(list)
        for row in rows:
            for number in (None, *row.numbers):
                self._rows[row.answer, number].append(row)

    def same_answer(self, row: _Row) -> Iterator[_Row]:
        return islice(self._rows[row.answer, None], _MOST_COMPARED)

    def originals(self, row: _Row) -> Iterator[_Row]:
        """Yield the rows in other words that have this row's answer and all of its numbers."""
        fewest = min((self._rows[row.answer, key] for key in (None, *row.numbers)), key=len)
        for other in islice(fewest, _MOST_COMPARED):
            if row.is_reworded(other) and row.numbers <= other.numbers:
                yield other


class _Languages:
    """Tells languages apart without a word list: the common words of one meet in its questions."""

    def __init__(self, rows: Sequence[_Row]) -> None:
        self._size = len(rows)
        self._holders: dict[str, set[_Row]] = defaultdict(set)
        for row in rows:
            for word in row.words:
                self._holders[word].add(row)
        self._commonest = {
            row: max(sorted(row.words), key=lambda word: len(self._holders[word]))
            for row in rows
            if row.words
        }
        self._avoid_each_other = cache(self._rarely_meet)

    def differ(self, row: _Row, other: _Row) -> bool:
        if row.problem.language is not None:
            return row.is_reworded(other)
        if not (row.words and other.words):
            return False
        return self._avoid_each_other(self._commonest[row], self._commonest[other])

    def _rarely_meet(self, word: str, other: str) -> bool:
        here, there = self._holders[word], self._holders[other]
        by_chance = len(here) * len(there) / self._size
        return len(here & there) < by_chance / 4


def _in_part(rows: Sequence[_Row], index: _Index) -> list[_Pair]:
    """Pair rows of two languages that share an answer and numbers, if too many do for chance."""
    languages = _Languages(rows)
    pairs = [
        (row, other)
        for row in rows
        if row.numbers
        for other in index.originals(row)
        if languages.differ(row, other)
    ]
    needed = max(_FEWEST_ANSWERS, _LEAST_SHARE * len({row.answer for row in rows}))
    untied = [pair for pair in pairs if pair[0].problem.identity != pair[1].problem.identity]
    if not untied or len({row.answer for row, _ in pairs}) < needed:
        return []
    if not _exceeds_chance(rows, index, languages):
        return []
    if len({row.answer for row, _ in untied}) >= needed:
        return untied
    # Most translations are tied here, so a row that has found its own matches others by chance.
    tied = {row for row, other in pairs if row.problem.identity == other.problem.identity}
    return [pair for pair in untied if not tied.issuperset(pair)]


def _exceeds_chance(rows: Sequence[_Row], index: _Index, languages: _Languages) -> bool:
    """Return whether rows of one answer share numbers far more across languages than in one."""
    across: list[float] = []
    within: list[float] = []
    for row in (row for row in rows[:: 1 + len(rows) // _MOST_SAMPLED] if row.numbers):
        foreign, native = [], []
        for other in index.same_answer(row):
            if languages.differ(row, other):
                foreign.append(row.numbers <= other.numbers)
            elif other.problem.identity != row.problem.identity:
                native.append(row.numbers <= other.numbers)
        for shares, matches in ((across, foreign), (within, native)):
            if matches:
                shares.append(fmean(matches))
    return fmean(across or [1]) > _TIMES_CHANCE * fmean(within or [0])


def _in_whole(rows: Sequence[_Row], index: _Index) -> Iterator[_Pair]:
    """Pair rows that lack a translation of their identity, where every answer seems to have one."""
    for repeated, untied in _repetitions(rows):
        # A set that was only balanced by answer repeats its answers too, but with other numbers.
        matched: set[_Row] = set()
        for row in repeated:
            matched.update(one for other in index.originals(row) for one in (row, other))
        if 2 * len(matched.intersection(repeated)) <= len(repeated):
            continue
        for row in (row for row in repeated if row in untied):
            for other in (*index.originals(row), *index.same_answer(row)):
                if other in untied and row.is_reworded(other):
                    yield row, other


def _repetitions(rows: Sequence[_Row]) -> Iterator[tuple[list[_Row], set[_Row]]]:
    """Yield sets of rows whose answers repeat as translations' would, each with its untied rows."""
    counts = Counter(row.answer for row in rows)
    sizes = Counter(row.problem.identity for row in rows)
    for languages in range(_MOST_LANGUAGES, 1, -1):
        if sum(count % languages == 0 for count in counts.values()) >= _NEARLY_ALL * len(counts):
            yield list(rows), {row for row in rows if sizes[row.problem.identity] % languages}
            break
    labelled = defaultdict(list)
    for row in rows:
        labelled[row.problem.language or row.problem.format].append(row)
    answers = {label: Counter(row.answer for row in own) for label, own in labelled.items()}
    for label, other in permutations(labelled, 2):
        own, shared = answers[label], answers[label] & answers[other]
        if len(own) >= _FEWEST_ANSWERS and shared.total() >= _NEARLY_ALL * own.total():
            here, there = ({row.problem.identity for row in labelled[k]} for k in (label, other))
            both, tied = labelled[label] + labelled[other], here & there
            yield labelled[label], {row for row in both if row.problem.identity not in tied}
