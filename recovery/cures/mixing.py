"""What sampled groups say about a step's signal: only mixed rewards in a group give a gradient."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from pydantic import BaseModel

from evals.run_folder.schema import GroupFigures, SampledVariant
from evals.stats.thresholds import LEAST_MIXED_GROUPS
from recovery.cures.sweep import Combination


class RewardedRollout(BaseModel):
    text: str
    cut_off: bool
    correct: bool
    extracted: bool
    reward: float


class Group(BaseModel):
    """The rollouts of one problem, as a row of groups.jsonl."""

    stratum: str
    prompt: str
    answer: list[str]
    rollouts: list[RewardedRollout]
    tokens: int

    @property
    def is_mixed(self) -> bool:
        return len({rollout.reward for rollout in self.rollouts}) > 1


def measure_signal(
    groups_by_arm: Mapping[str, Sequence[Group]], least_mixed: float, settings: Combination
) -> SampledVariant:
    """The strata are judged on both arms' groups together, so the gap has no say in them."""
    pooled = defaultdict(list)
    for groups in groups_by_arm.values():
        for group in groups:
            pooled[group.stratum].append(group)
    strata = {name: _figures(pooled[name]) for name in sorted(pooled)}
    left_out = [name for name, figures in strata.items() if figures.mixed < least_mixed]
    has_strata = len(left_out) < len(strata)
    if not has_strata:
        left_out = []
    arms = {
        arm: _figures([group for group in groups if group.stratum not in left_out])
        for arm, groups in groups_by_arm.items()
    }
    is_mixed = all(figures.mixed >= LEAST_MIXED_GROUPS for figures in arms.values())
    return SampledVariant(
        settings=settings,
        has_signal=has_strata and is_mixed,
        arms=arms,
        strata=strata,
        left_out=left_out,
    )


def _figures(groups: Sequence[Group]) -> GroupFigures:
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    return GroupFigures(
        groups=len(groups),
        mixed=fmean(group.is_mixed for group in groups),
        correct=fmean(one.correct for one in rollouts),
        extracted=fmean(one.extracted for one in rollouts),
        cut_off=fmean(one.cut_off for one in rollouts),
    )


def advice(signal: SampledVariant, step: str) -> str:
    """Say what to change where there is no signal, going by the rollouts of the worse arm."""
    arm, figures = min(signal.arms.items(), key=lambda entry: entry[1].mixed)
    if figures.mixed >= LEAST_MIXED_GROUPS:
        best = max(stratum.mixed for stratum in signal.strata.values())
        return f"No stratum had over {best:.0%} mixed groups. Lower {step}.least_mixed."
    if figures.correct > 0.5:
        cause = (
            f"{figures.correct:.0%} of its rollouts were right already. Choose harder problems "
            f"(problems.digits), or raise {step}.temperature."
        )
    elif figures.cut_off > 0.5:
        cause = (
            f"{figures.cut_off:.0%} of its rollouts ran into the length limit. Raise "
            f"{step}.shots, so that it sees the form of an answer, or {step}.spare_tokens."
        )
    elif figures.extracted < 0.5:
        cause = (
            f"only {figures.extracted:.0%} of its rollouts held an answer. Raise {step}.shots, "
            f"or {step}.spare_tokens, which leaves room for a blank line before the answer."
        )
    else:
        cause = (
            f"it answered, but only {figures.correct:.0%} of its rollouts were right. Choose "
            f"easier problems (problems.digits), lower {step}.temperature, or raise "
            f"{step}.group_size."
        )
    return f"Rewards were mixed in {figures.mixed:.0%} of the {arm}'s groups: {cause}"
