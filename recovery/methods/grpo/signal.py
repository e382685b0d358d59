"""What sampled groups say about GRPO's signal: only a group with mixed rewards gives a gradient."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any

from data_gen.base.errors import InputError
from data_gen.base.files import write_lines
from evals.arms import ARMS
from evals.grader import GRADER
from evals.run_folder.schema import Signal, write_checked
from evals.stats.thresholds import LEAST_MIXED_GROUPS
from recovery.posttraining.method import Variant
from recovery.posttraining.stages import OnExamples
from recovery.stages.stage import Check, Context, Job, Size, Stage
from recovery.training.settings import Precision

Group = Mapping[str, Any]
# Each arm's groups.
Groups = Mapping[str, Sequence[Group]]


@dataclass(frozen=True, kw_only=True)
class Sampling(OnExamples):
    count: int
    temperature: float
    precision: Precision

    work = "probe"

    @property
    def settings(self) -> dict[str, Any]:
        assert self.method.rollouts
        own = {key: one for key, one in super().settings.items() if key != "method"}
        return own | {
            "examples": self.arguments(self.method),
            "rollouts": asdict(self.method.rollouts),
            "grader": GRADER,
        }

    def checks(self, context: Context) -> Iterator[Check]:
        yield partial(self.costs, context, 1)

    def size(self, context: Context) -> Size:
        return Size(
            tokens=round(self.step_tokens(context) / self.method.problems_per_step * self.count)
        )

    def run(self, job: Job) -> None:
        from recovery.methods.grpo.groups import sample_groups

        assert self.method.rollouts
        rows = sample_groups(
            job.inputs["model"],
            list(islice(self.stream(self.method), self.count)),
            self.method.rollouts,
            temperature=self.temperature,
            precision=self.precision,
            packs="grpo" not in job.compute.plain_paths,
            seed=self.examples["seed"],
            progress=job.progress,
        )
        write_lines(job.out / "groups.jsonl", rows)


@dataclass(frozen=True, kw_only=True)
class Judging(Stage):
    """Stops the study unless the method, with some of its settings, has something to learn from."""

    method: str
    variants: list[Variant]
    least_mixed: float

    def run(self, job: Job) -> None:
        # Variants that sample alike share their files.
        read = {f: list(map(json.loads, f.read_bytes().splitlines())) for f in job.inputs.values()}
        measured, name = [], self.method
        # A repair has only the subject.
        arms = [arm for arm in ARMS if f"0.{arm}" in job.inputs]
        for index, variant in enumerate(self.variants):
            groups = {arm: read[job.inputs[f"{index}.{arm}"]] for arm in arms}
            found = measure_signal(groups, variant.get("least_mixed", self.least_mixed))
            measured.append({"settings": variant} | found)
        if not any(found["has_signal"] for found in measured):
            raise InputError(
                f"{name} would have nothing to learn from. {advice(measured[0], name)} The "
                f"rollouts are in {job.inputs['0.subject']}. To train all the same, set "
                f"{name}.signal_groups and {name}.least_mixed to 0."
            )
        tokens = sum(group["tokens"] for groups in read.values() for group in groups)
        write_checked(job.out / "signal.json", Signal, {"tokens": tokens, "variants": measured})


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
            f"or {method}.spare_tokens, which leaves room for a blank line before the answer."
        )
    else:
        cause = (
            f"it answered, but only {found['correct']:.0%} of its rollouts were right. Choose "
            f"easier problems (problems.digits), lower {method}.temperature, or raise "
            f"{method}.group_size."
        )
    return f"Rewards were mixed in {found['mixed']:.0%} of the {arm}'s groups: {cause}"
