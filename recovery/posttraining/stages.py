"""The stages of any method: its schedule, its training, and the probe of its own kind of model."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from data_gen.base.files import read_json, write_json
from data_gen.corpus.screening import screening
from data_gen.corpus.settings import Screen, Source
from data_gen.corpus.shards import held_out_documents
from data_gen.corpus.sources import check_source
from data_gen.examples import Example, training_examples
from data_gen.own.overlap import screen_problems
from data_gen.passages import Reading
from evals.grader import GRADER
from evals.run_folder.schema import TrainingFacts, write_checked
from recovery.compute import ranks
from recovery.posttraining.counting import quickened
from recovery.posttraining.method import Method, Supply, Variant, posttrain
from recovery.posttraining.schedule import (
    Cost,
    Meter,
    Schedule,
    check_one_step,
    make_schedule,
)
from recovery.scoring.probe import Probe
from recovery.scoring.screened import OWN_PROBLEMS, screened_questions
from recovery.stages.stage import SAMPLE, Check, Context, Input, Job, Size, Stage, Work
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.run import checkpoint_steps
from recovery.training.settings import Engine, Lora, Precision

# On the high side, so that the examples looked at cover the schedule.
_CHARACTERS_A_TOKEN = 5
# A shorter schedule is made in about the time that a process takes to start.
_LONG_SCHEDULE_TOKENS = 2_000_000


@dataclass(frozen=True, kw_only=True)
class OfMethod(Stage):
    method: Method

    @property
    def full_version(self) -> int:
        return self.version + self.method.version - 1

    def chosen(self, job: Job) -> tuple[Method, dict[str, Any]]:
        """The method with the settings that a sweep chose, and that choice."""
        choice = read_json(job.inputs["rate"]) if "rate" in job.inputs else {}
        return self.method.varied(choice.get("settings", {})), choice


@dataclass(frozen=True, kw_only=True)
class OnExamples(OfMethod):
    # The arguments of `training_examples` that are not the method's.
    examples: Mapping[str, Any]
    # Where not all of the method's arms are trained.
    only_arms: tuple[str, ...] = ()

    @property
    def arms(self) -> tuple[str, ...]:
        return self.only_arms or self.method.arms

    def arguments(self, method: Method) -> dict[str, Any]:
        wordings = method.wordings_beside(self.examples["wordings"])
        own = {"shots": method.shots, "stem_share": method.stem_share, "wordings": wordings}
        return {**self.examples, **own}

    def stream(self, method: Method, **more: Any) -> Iterator[Example]:
        return map(method.reworded, training_examples(**self.arguments(method), **more))

    def costs(self, context: Context, steps: int) -> dict[str, Cost]:
        """What the first steps can cost each arm."""
        method, costs = self.method, {}
        for arm in self.arms:
            meter, stream = method.meter(context.arm_vocabularies()[arm]), self.stream(method)
            costs[arm] = Cost(method.rollouts)
            for _ in range(steps):
                costs[arm] = costs[arm].plus(list(islice(stream, method.problems_per_step)), meter)
        return costs

    def step_tokens(self, context: Context) -> float:
        """For the dearer arm. From a sample, so it can be a few percent off."""
        steps = -(-SAMPLE // (self.method.problems_per_step or SAMPLE))
        tokens = max(cost.tokens for cost in self.costs(context, steps).values())
        return (tokens + self.method.text_due(steps, tokens)) / steps


@dataclass(frozen=True, kw_only=True)
class Scheduling(OnExamples):
    method_name: str
    budget_tokens: int
    screens: tuple[Screen, ...] = ()
    # The trial's swept settings, by which its strata are found.
    variant: Variant | None = None
    reading: Reading | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """Of the method, only what decides the examples and their cost."""
        method, settings = self.method, super().settings
        settings |= {
            "method": settings.pop("method_name"),
            "problems_per_step": method.problems_per_step,
            "rollouts": method.rollouts and asdict(method.rollouts),
            "examples": self.arguments(method),
        }
        if method.text_settings:
            settings["text"] = method.text_settings
        if type(method).cost is not Method.cost:
            settings["cost"] = method.model_copy(update={"learning_rates": ()})
        return settings

    @property
    def runs_beside(self) -> bool:
        return self.budget_tokens >= _LONG_SCHEDULE_TOKENS

    def size(self, context: Context) -> Size:
        return Size(int(self.budget_tokens / self.step_tokens(context)), self.budget_tokens)

    def checks(self, context: Context) -> Iterator[Check]:
        yield partial(self._check_budget, context)
        if reading := self.reading:
            yield partial(context.check_context, reading.passage_bytes + 8, "passage_bytes")
            for name, source in reading.sources.items():
                if not source.is_generated:
                    check = partial(_check_source, context, name, source)
                    yield partial(context.once, (name, source.path, source.dataset), check)
        if self.screens:
            yield partial(context.once, "own problems", partial(self._check_problems, context))

    def _check_problems(self, context: Context) -> None:
        screened = screening(context.pinned(self.screens), patient=False)
        screen_problems(self.examples["problems"].file, screened)

    def _check_budget(self, context: Context) -> None:
        costs = self.costs(context, 1)
        check_one_step(costs, self.method_name, self.budget_tokens)
        context.check_context(
            max(cost.longest_row for cost in costs.values()), "a training example"
        )
        if not (self.examples["problems"].file and self.method.problems_per_step):
            return
        # The user's problems vary widely. Tokenizing all that a budget buys would take minutes.
        examples = self.stream(self.method)
        longest = next(examples)
        room = _CHARACTERS_A_TOKEN * self.budget_tokens - len(longest.prompt)
        while room > 0:
            example = next(examples)
            longest = max(longest, example, key=lambda one: len(one.prompt + one.completion))
            room -= len(example.prompt)
        tokens = max(
            sum(Meter(one).lengths([longest])[0]) for one in context.arm_vocabularies().values()
        )
        context.check_context(tokens, "the longest training example")

    def run(self, job: Job) -> None:
        if file := self.examples["problems"].file:
            # Problems of one file may share a wording, so the file's own test rows are no screen.
            questions = screened_questions(job, but=OWN_PROBLEMS)
            screen_problems(file, screening(self.screens, questions))
        (method, choice), left_out = self.chosen(job), []
        if "signal" in job.inputs:
            variant = choice.get("settings", self.variant)
            measured = read_json(job.inputs["signal"])["variants"]
            left_out = next(one["left_out"] for one in measured if one["settings"] == variant)
        text = self._supply(job) if method.text_settings else None
        meters = {arm: method.meter(Vocabulary.load(job.inputs[arm])) for arm in self.arms}
        if not self.examples["problems"].file:
            meters = {arm: quickened(meter) for arm, meter in meters.items()}
        schedule = make_schedule(
            self.stream(method, left_out=frozenset(left_out)),
            meters,
            method=self.method_name,
            budget_tokens=self.budget_tokens,
            problems_per_step=method.problems_per_step,
            rollouts=method.rollouts,
            passages=method.passages(text) if text else None,
            text_due=method.text_due,
        )
        replace(schedule, notes=method.notes(text) if text else {}).save(job.out)

    def _supply(self, job: Job) -> Supply:
        assert self.reading
        vocabularies = (Vocabulary.load(job.inputs[key]) for key in ("subject", "original"))
        reading = self.reading.model_copy(update={"questions": screened_questions(job)})
        return Supply(reading, held_out_documents(job.inputs["held_out"]), *vocabularies)


def _check_source(context: Context, name: str, source: Source) -> None:
    check_source(name, context.pinned(source))


@dataclass(frozen=True, kw_only=True)
class Posttrain(OfMethod):
    lora: Lora | None
    checkpoints: int
    seed: int
    precision: Precision
    # Only where the method draws rollouts.
    engine: Engine | None = None

    version = 2

    @property
    def settings(self) -> dict[str, Any]:
        """The grader gives rollouts their rewards."""
        return super().settings | {"grader": GRADER if self.method.rollouts else None}

    @property
    def adapter(self) -> Lora | None:
        return self.lora if self.method.takes_lora else None

    @property
    def work(self) -> Work:
        return "grpo" if self.method.rollouts else "sft"

    @property
    def spreads(self) -> bool:
        return self.method.spreads

    @property
    def models(self) -> int:
        return 1 + self.checkpoints

    @property
    def teacher(self) -> Input | None:
        return self.inputs.get("named.0", self.inputs["model"]) if self.method.has_teacher else None

    @property
    def trains_all(self) -> bool:
        is_part = getattr(self.method, "trained_layers", None) is not None
        return self.method.spreads and not (self.lora or is_part)

    @property
    def saves_fp32(self) -> bool:
        return not self.method.is_plain

    def size(self, context: Context) -> Size:
        return context.size(self.inputs["schedule"])

    def check_ranks(self, count: int) -> None:
        self.method.check_ranks(count)

    def run(self, job: Job) -> None:
        schedule, (method, choice) = Schedule.load(job.inputs["schedule"]), self.chosen(job)
        kept = checkpoint_steps(len(schedule.steps), self.checkpoints)
        run = job.training_run(
            optimiser=method,
            learning_rate=choice.get("learning_rate", method.learning_rates[0]),
            seed=self.seed,
            precision=self.precision,
            lora=self.adapter,
            checkpoint_steps=kept,
            engine=self.engine or "transformers",
            # Many of these short runs go side by side, and a resume point is seven times the model.
            resume_points=0 if job.compute.keep_weights == "needed" else 2,
        )
        facts = posttrain(run, schedule, method) | {"checkpoint_steps": kept}
        if ranks.is_main():
            write_checked(job.out / "training.json", TrainingFacts, facts)
            problems = {problem for example in schedule.examples for problem in example.problems}
            write_json(job.out / "problems.json", sorted(problems))


@dataclass(frozen=True, kw_only=True)
class MethodProbe(Probe, OfMethod):
    """Of a model that only its method can load."""

    def load(self, job: Job) -> Any:
        return self.method.load(job.inputs["model"])
