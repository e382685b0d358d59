"""The user's training problems, held against screens and test questions as corpus text is."""

from itertools import compress

from data_gen.corpus.overlap import Overlap
from data_gen.own.reading import read_problems, refuse_rows

_FAULT = (
    "the question overlaps a screened text or a question of an endpoint, and would be trained on. "
    "Remove it."
)


def screen_problems(path: str, screened: Overlap) -> None:
    """Refuse training problems that overlap screened text.

    They are not dropped, since some copied problems suggest more that were reworded.
    """
    trained = [problem for problem in read_problems(path) if problem.split == "training"]
    found = screened.found_in_each([problem.question for problem in trained])
    copies = [problem.place for problem in compress(trained, found)]
    in_row_order = sorted(copies, key=lambda place: (len(place), place))
    refuse_rows(path, [f"{place}: {_FAULT}" for place in in_row_order])
