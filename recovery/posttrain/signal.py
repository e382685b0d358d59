"""What sampled groups say about GRPO's signal: only a group with mixed rewards gives a gradient."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from evals.stats.thresholds import LEAST_MIXED_GROUPS

Group = Mapping[str, Any]
# Each arm's groups.
Groups = Mapping[str, Sequence[Group]]


def _is_mixed(group: Group) -> bool:
    return len({rollout["correct"] for rollout in group["rollouts"]}) > 1


def _figures(groups: Sequence[Group]) -> dict[str, float]:
    rollouts = [rollout for group in groups for rollout in group["rollouts"]]
    return {
        "groups": len(groups),
        "mixed": fmean(map(_is_mixed, groups)),
        **{key: fmean(one[key] for one in rollouts) for key in ("correct", "extracted", "cut_off")},
    }


def measure_signal(groups: Groups, least_mixed: float) -> dict[str, Any]:
    """The strata are judged on both arms' groups together, so the gap has no say in them."""
    pooled = defaultdict(list)
    for group in (group for arm in groups.values() for group in arm):
        pooled[group["stratum"]].append(group)
    strata = {name: _figures(pooled[name]) for name in sorted(pooled)}
    left_out = [name for name, found in strata.items() if found["mixed"] < least_mixed]
    has_strata = len(left_out) < len(strata)
    left_out = left_out if has_strata else []
    arms = {
        arm: _figures([group for group in own if group["stratum"] not in left_out])
        for arm, own in groups.items()
    }
    is_mixed = all(found["mixed"] >= LEAST_MIXED_GROUPS for found in arms.values())
    return {
        "has_signal": has_strata and is_mixed,
        "arms": arms,
        "strata": strata,
        "left_out": left_out,
    }


def advice(signal: Mapping[str, Any], method: str) -> str:
    """For a measurement without a signal: what the rollouts of the worse arm point to."""
    arm, found = min(signal["arms"].items(), key=lambda entry: entry[1]["mixed"])
    if found["mixed"] >= LEAST_MIXED_GROUPS:
        best = max(stratum["mixed"] for stratum in signal["strata"].values())
        return f"No stratum had over {best:.0%} mixed groups. Lower {method}.least_mixed."
    if found["correct"] > 0.5:
        cause = (
            f"{found['correct']:.0%} of its rollouts were right already. Choose harder problems "
            f"(problems.digits), or raise {method}.temperature."
        )
    elif found["cut_off"] > 0.5:
        cause = (
            f"{found['cut_off']:.0%} of its rollouts ran into the length limit. Raise "
            f"{method}.shots, so that it sees the form of an answer, or {method}.spare_tokens."
        )
    elif found["extracted"] < 0.5:
        cause = (
            f"only {found['extracted']:.0%} of its rollouts held an answer. Raise {method}.shots, "
            f"and set {method}.rollout_end to probe, which lets a rollout begin with a blank line."
        )
    else:
        cause = (
            f"it answered, but only {found['correct']:.0%} of its rollouts were right. Choose "
            f"easier problems (problems.digits), lower {method}.temperature, or raise "
            f"{method}.group_size."
        )
    return f"Rewards were mixed in {found['mixed']:.0%} of the {arm}'s groups: {cause}"
