"""A rollout is an answer that a model samples. Every engine ends one by the rule that is here."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from evals.grader import Grade, grade
from recovery.inference.completion import ending
from recovery.tokens.answers import stop_ids, textless_ids
from recovery.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Rollout:
    """What a model wrote after a prompt. It is `cut_off` if its limit came before its end."""

    ids: list[int]
    completion: str
    cut_off: bool

    def grade(self, answer: Sequence[str]) -> Grade:
        """Grade the completion against the right `answer`, as the probe would."""
        return grade(self.completion, answer, cut_off=self.cut_off)


class RolloutRule:
    """A rollout ends as a completion of the probe does, so it may begin with a blank line."""

    def __init__(self, vocabulary: Vocabulary, rows: int) -> None:
        """Take the `rows` of the model's head too, since those without a token end a rollout."""
        self.vocabulary = vocabulary
        self.line_stops = stop_ids(vocabulary, rows)
        # These ids end a rollout wherever they stand. An engine may write past any other end.
        self.sure_stops = textless_ids(vocabulary, rows)

    def has_ended(self, ids: Sequence[int]) -> bool:
        # A rollout's limit is in tokens, as the budget is, so none in bytes applies.
        return ending(self.vocabulary, ids, sys.maxsize) is not None

    def length(self, ids: Sequence[int], limit: int) -> int:
        """Return how many of the ids that an engine wrote belong to the rollout."""
        most = min(len(ids), limit)
        return next((count for count in range(1, most) if self.has_ended(ids[:count])), most)

    def rollout(self, ids: Sequence[int]) -> Rollout:
        return Rollout(list(ids), self.vocabulary.decode(ids), cut_off=not self.has_ended(ids))
