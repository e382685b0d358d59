"""Both arms at one stage, as arrays [seed, prompt] in the one order that all stages share."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from data_gen.base.errors import InputError
from evals.results import Pair, Results
from evals.results.columns import check_same_prompts
from evals.stats.estimates import Estimate, Z, item_mean, log_odds, sign_test, within_range
from evals.stats.findings import Deficit, Interval, Likelihood


class OneArm:
    """One arm at one stage, with an entry for each seed."""

    def __init__(self, models: Sequence[Results], same_prompts_as: Results) -> None:
        if not models or not len(same_prompts_as):
            raise InputError(f"{same_prompts_as.source}: there are no results to compare.")
        for model in models:
            check_same_prompts(same_prompts_as, model)
        self._models = models
        self.item_index = same_prompts_as.keys.item_index

    def has(self, column: str) -> bool:
        return all(model.has(column) for model in self._models)

    def values(self, column: str) -> np.ndarray:
        values = np.stack([model.column(column)[model.keys.order] for model in self._models])
        return values.view(np.int8) if values.dtype == bool else values

    def rate(self, column: str) -> float | None:
        return float(self.values(column).mean()) if self.has(column) else None

    @cached_property
    def correct(self) -> np.ndarray:
        return self.values("correct")

    @cached_property
    def accuracy(self) -> Estimate:
        return item_mean(self.correct, self.item_index)

    def logprob_over(self, other: "OneArm", left_out: np.ndarray) -> Estimate:
        """The answer's log-probability minus `other`'s, without the items that are `left_out`."""
        kept = ~left_out[self.item_index]
        own, others = (arm.values("answer_logprob")[:, kept] for arm in (self, other))
        items = (np.cumsum(~left_out) - 1)[self.item_index[kept]]
        return item_mean(np.ascontiguousarray(own - others), items, is_accuracy=False)


class BothArms:
    def __init__(self, pairs: Sequence[Pair], before: Pair) -> None:
        self.subject = OneArm([pair.subject for pair in pairs], before.subject)
        self.comparator = OneArm([pair.comparator for pair in pairs], before.subject)
        self.item_index = self.subject.item_index
        self.differences = self.subject.correct - self.comparator.correct
        self.gap = item_mean(self.differences, self.item_index)

    def has(self, column: str) -> bool:
        return self.subject.has(column) and self.comparator.has(column)

    @cached_property
    def item_sums(self) -> np.ndarray:
        return np.bincount(self.item_index, weights=self.differences.sum(axis=0))

    @cached_property
    def choice_gap(self) -> Estimate | None:
        if not self.has("choice_correct"):
            return None
        subject, comparator = (cell.values("choice_correct") for cell in self.cells)
        return item_mean(subject - comparator, self.item_index)

    @cached_property
    def impossible(self) -> np.ndarray:
        """For each item, whether some model gave its answer a probability of zero."""
        values = np.concatenate([cell.values("answer_logprob") for cell in self.cells])
        return np.bincount(self.item_index, weights=~np.isfinite(values).all(axis=0)) > 0

    def logprob_gap(self, left_out: np.ndarray) -> Estimate | None:
        """Without the items that are `left_out`, among which are the impossible ones."""
        return None if left_out.all() else self.subject.logprob_over(self.comparator, left_out)

    @cached_property
    def log_odds_gap(self) -> Estimate:
        subject, comparator = (log_odds(cell.accuracy, len(self.item_index)) for cell in self.cells)
        return subject - comparator

    @property
    def cells(self) -> tuple[OneArm, OneArm]:
        return self.subject, self.comparator

    def deficit(self) -> Deficit:
        single = self.gap.seeds == 1
        ahead, behind = (int((self.differences == sign).sum()) for sign in (1, -1))
        items_ahead, items_behind = int((self.item_sums > 0).sum()), int((self.item_sums < 0).sum())
        return Deficit(
            subject_accuracy=self.subject.accuracy.value,
            comparator_accuracy=self.comparator.accuracy.value,
            deficit=self.gap.value,
            ci=within_range(self.gap.test().ci),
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
    """The published interval, which treats prompts as independent."""
    mean = (ahead - behind) / prompts
    if prompts in (ahead, behind, prompts - ahead - behind):
        return within_range(Estimate(mean, np.zeros(prompts), np.zeros(1)).test().ci)
    reach = Z * math.sqrt(((ahead + behind) / prompts - mean**2) / prompts)
    return within_range((mean - reach, mean + reach))
