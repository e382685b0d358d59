"""Models' results as arrays [seed, prompt], in one order of prompts that all of them share.

The difference between two models is `Scores.minus`, on the probe, on an endpoint and in a repair.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from data_gen.base.errors import InputError
from evals.results import Pair, Results
from evals.results.columns import check_same_prompts
from evals.stats.estimates import Estimate, Z, item_mean, log_odds, sign_test, within_range
from evals.stats.findings import Deficit, Interval, Likelihood

_RIGHT_OR_WRONG = ("correct", "choice_correct")


@dataclass(frozen=True, eq=False)
class Scores:
    """One model's results, with an entry for each seed that it was trained with."""

    seeds: Sequence[Results]
    # For each seed, these are the rows of its file in the shared order.
    orders: Sequence[np.ndarray]
    item_index: np.ndarray  # [prompt]

    @classmethod
    def of(cls, seeds: Sequence[Results], same_prompts_as: Results) -> Self:
        """Line the results up, and refuse any that answer other prompts."""
        if not seeds or not len(same_prompts_as):
            raise InputError(f"{same_prompts_as.source}: there are no results to compare.")
        for results in seeds:
            check_same_prompts(same_prompts_as, results)
        orders = [results.keys.order for results in seeds]
        return cls(seeds, orders, same_prompts_as.keys.item_index)

    def without(self, left_out: np.ndarray) -> "Scores":
        """Drop the items for which the mask `left_out` is true."""
        kept = ~left_out[self.item_index]  # [prompt]
        new_numbers = np.cumsum(~left_out) - 1  # [item]
        orders = [order[kept] for order in self.orders]
        return Scores(self.seeds, orders, new_numbers[self.item_index[kept]])

    def has(self, column: str) -> bool:
        return all(results.has(column) for results in self.seeds)

    def values(self, column: str) -> np.ndarray:
        """Return a column as [seed, prompt]. Booleans become integers, which can be subtracted."""
        seeds = zip(self.seeds, self.orders, strict=True)
        values = np.stack([results.column(column)[order] for results, order in seeds])
        return values.view(np.int8) if values.dtype == bool else values

    def rate(self, column: str) -> float | None:
        return float(self.values(column).mean()) if self.has(column) else None

    @cached_property
    def correct(self) -> np.ndarray:
        return self.values("correct")

    @cached_property
    def accuracy(self) -> Estimate:
        return self.mean("correct")

    def mean(self, column: str) -> Estimate:
        return self._item_mean(self.values(column), column)

    def minus(self, other: "Scores", column: str = "correct") -> Estimate:
        """Estimate the mean difference, prompt by prompt. `other` has one seed, or as many."""
        return self._item_mean(self.values(column) - other.values(column), column)

    def _item_mean(self, values: np.ndarray, column: str) -> Estimate:
        weights = self.values("weight")[0] if self.has("weight") else None  # [prompt]
        return item_mean(values, self.item_index, column in _RIGHT_OR_WRONG, weights)


class BothArms:
    """The subject and the comparator at one stage, with a pair for each seed."""

    def __init__(self, pairs: Sequence[Pair], before: Pair) -> None:
        self.subject = Scores.of([pair.subject for pair in pairs], before.subject)
        self.comparator = Scores.of([pair.comparator for pair in pairs], before.subject)
        self.item_index = self.subject.item_index
        self.gap = self.subject.minus(self.comparator)

    @property
    def arms(self) -> tuple[Scores, Scores]:
        return self.subject, self.comparator

    def has(self, column: str) -> bool:
        return self.subject.has(column) and self.comparator.has(column)

    @cached_property
    def differences(self) -> np.ndarray:
        return self.subject.correct - self.comparator.correct  # [seed, prompt]

    @cached_property
    def item_sums(self) -> np.ndarray:
        return np.bincount(self.item_index, weights=self.differences.sum(axis=0))  # [item]

    @cached_property
    def choice_gap(self) -> Estimate | None:
        if not self.has("choice_correct"):
            return None
        return self.subject.minus(self.comparator, "choice_correct")

    @cached_property
    def impossible(self) -> np.ndarray:
        """Mark each item whose answer some model gave a probability of zero."""
        values = np.concatenate([arm.values("answer_logprob") for arm in self.arms])
        return np.bincount(self.item_index, weights=~np.isfinite(values).all(axis=0)) > 0

    def logprob_gap(self, left_out: np.ndarray) -> Estimate | None:
        """Estimate the deficit in log-probability. `left_out` must cover the impossible items."""
        if left_out.all():
            return None
        subject, comparator = (arm.without(left_out) for arm in self.arms)
        return subject.minus(comparator, "answer_logprob")

    @cached_property
    def log_odds_gap(self) -> Estimate:
        subject, comparator = (log_odds(arm.accuracy, len(self.item_index)) for arm in self.arms)
        return subject - comparator

    def deficit(self) -> Deficit:
        single = self.gap.seeds == 1
        ahead, behind = (int((self.differences == sign).sum()) for sign in (1, -1))
        items_ahead, items_behind = int((self.item_sums > 0).sum()), int((self.item_sums < 0).sum())
        return Deficit(
            subject_accuracy=self.subject.accuracy.value,
            comparator_accuracy=self.comparator.accuracy.value,
            deficit=self.gap.value,
            ci=self.gap.ci_within_range,
            ci_prompts=_wald(ahead, behind, len(self.item_index)) if single else None,
            sign_test_p=sign_test(ahead, behind) if single else None,
            sign_test_items_p=sign_test(items_ahead, items_behind) if single else None,
            only_subject_right=ahead if single else None,
            only_comparator_right=behind if single else None,
            items=self.gap.items,
            prompts=len(self.item_index),
            seeds=self.gap.seeds,
            subject_extraction_rate=self.subject.rate("extracted"),
            comparator_extraction_rate=self.comparator.rate("extracted"),
            likelihood=self._likelihood(),
        )

    def _likelihood(self) -> Likelihood | None:
        has_logprobs = self.has("answer_logprob")
        logprob = self.logprob_gap(self.impossible) if has_logprobs else None
        if self.choice_gap is None and logprob is None:
            return None
        return Likelihood(
            subject_choice_accuracy=self.subject.rate("choice_correct"),
            comparator_choice_accuracy=self.comparator.rate("choice_correct"),
            choice_deficit=self.choice_gap.difference() if self.choice_gap else None,
            logprob_deficit=logprob.difference() if logprob else None,
            logprob_items_left_out=int(self.impossible.sum()) if has_logprobs else 0,
        )


def _wald(ahead: int, behind: int, prompts: int) -> Interval:
    """Return the interval that H51 published, which treats prompts as independent."""
    mean = (ahead - behind) / prompts
    if prompts in (ahead, behind, prompts - ahead - behind):
        # Every prompt shows the same difference, so the formula would give a single point.
        return Estimate(mean, np.zeros(prompts), np.zeros(1)).ci_within_range
    reach = Z * math.sqrt(((ahead + behind) / prompts - mean**2) / prompts)
    return within_range((mean - reach, mean + reach))
