"""The stage that fixes what a step trains on, for both arms, before either of them trains."""

import math
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from data_gen.base.files import read_json
from data_gen.corpus.screening import screening
from data_gen.corpus.settings import Screen, Source
from data_gen.corpus.shards import held_out_documents
from data_gen.corpus.sources import blaming, check_source
from data_gen.examples import Example, training_examples
from data_gen.languages import Wordings
from data_gen.own.overlap import screen_problems
from data_gen.passages import CHAT_PASSAGES, CHATS, Reading
from data_gen.problems import ProblemSettings, Split
from recovery.cures.parts import TextSupply, TextUse
from recovery.cures.replay import with_replay
from recovery.cures.schedule import CHAT_VERSION, Cost, Meter, check_one_update, make_schedule
from recovery.cures.stages import StepStage
from recovery.cures.step import Step, meter_of
from recovery.cures.sweep import Combination
from recovery.scoring.difficulty import at_chosen_difficulty
from recovery.scoring.screened import OWN_PROBLEMS, screened_questions
from recovery.stages.stage import SAMPLE, Check, Context, Job, Size, idle_ranks
from recovery.tokens.chat_check import check_conversations
from recovery.tokens.vocabulary import Vocabulary

# This is on the high side, so that the examples that are looked at cover the schedule.
_CHARACTERS_A_TOKEN = 5
# A shorter schedule is made in about the time that a process takes to start.
_LONG_SCHEDULE_TOKENS = 2_000_000


@dataclass(frozen=True)
class ExampleSource:
    """A seeded stream of problems, which each step words in its own way."""

    problems: ProblemSettings
    # These are the wordings of posttraining.wordings.
    wordings: Wordings | None
    seed: int
    split: Split = "training"

    def arguments(self, step: Step) -> dict[str, Any]:
        """Return the arguments of `training_examples`, which also stand in a fingerprint."""
        if not (use := step.parts.problems):
            return {}
        split = {} if self.split == "training" else {"split": self.split}
        return {
            "problems": self.problems,
            "wordings": use.wordings_beside(self.wordings),
            "seed": self.seed,
            "shots": use.shots,
            "stem_share": use.stem_share,
            **split,
        }

    def stream(self, step: Step, left_out: Collection[str] = ()) -> Iterator[Example]:
        if not step.parts.problems:
            return iter(())
        examples = training_examples(**self.arguments(step), left_out=left_out)
        notation = step.parts.notation
        return map(notation.reworded, examples) if notation else examples


@dataclass(frozen=True, kw_only=True)
class ExamplesStage(StepStage):
    """A stage that draws a step's examples, and so can say what they cost."""

    examples: ExampleSource
    # A repair trains only the subject, whichever arms the step has.
    only_arms: tuple[str, ...] = ()

    @property
    def arms(self) -> tuple[str, ...]:
        return self.only_arms or self.step.arms

    def chosen_examples(self, job: Job) -> ExampleSource:
        return replace(self.examples, problems=at_chosen_difficulty(self.examples.problems, job))

    def costs(self, context: Context, updates: int) -> dict[str, Cost]:
        """Return what the first updates can cost each arm."""
        parts, costs = self.step.parts, {}
        for arm in self.arms:
            meter = meter_of(self.step, context.arm_vocabularies()[arm])
            stream, cost = self.examples.stream(self.step), Cost(parts.rollout_size)
            for _ in range(updates):
                cost = cost.plus(list(islice(stream, parts.problems_per_update)), meter)
            costs[arm] = cost
        return costs

    def update_tokens(self, context: Context) -> float:
        """Estimate from a sample what an update costs the dearer arm, to within some percent."""
        parts = self.step.parts
        updates = -(-SAMPLE // (parts.problems_per_update or SAMPLE))
        tokens = max(cost.tokens for cost in self.costs(context, updates).values())
        text = parts.text.tokens_due(updates, tokens) if parts.text else 0
        return (tokens + text) / updates


@dataclass(frozen=True, kw_only=True)
class Scheduling(ExamplesStage):
    step_name: str
    budget_tokens: int
    screens: tuple[Screen, ...] = ()
    # The strata to leave out are looked up by these swept settings.
    combination: Combination | None = None
    reading: Reading | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """Of the step, only what decides the examples and their cost counts."""
        step, parts, settings = self.step, self.step.parts, super().settings
        settings |= {
            "step": settings.pop("step_name"),
            "problems_per_step": parts.problems_per_update,
            "rollouts": parts.rollout_size and asdict(parts.rollout_size),
            "examples": self.examples.arguments(step),
        }
        if parts.text:
            settings["text"] = asdict(parts.text)
        if self.reading and self.reading.chats:
            settings["chat_version"] = CHAT_VERSION
        if type(step).cost is not Step.cost:
            settings["cost"] = step.model_copy(update={"learning_rates": ()})
        return settings

    @property
    def runs_beside(self) -> bool:
        return self.budget_tokens >= _LONG_SCHEDULE_TOKENS

    def size(self, context: Context) -> Size:
        update_tokens = self.update_tokens(context)
        updates = int(self.budget_tokens / update_tokens) if update_tokens else 1
        return Size(updates, self.budget_tokens)

    def checks(self, context: Context) -> Iterator[Check]:
        yield partial(self._check_budget, context)
        if self.examples.problems.file and self.step.parts.problems:
            yield partial(self._check_longest_problem, context)
        if reading := self.reading:
            row_bytes = (self.step.parts.text or TextUse()).row_bytes(reading.passage_bytes)
            yield partial(context.check_context, row_bytes + 8, "passage_bytes")
            yield partial(self._check_ranks, context, row_bytes)
            if reading.chats:
                key = (reading.chats, reading.passage_bytes, self.arms)
                yield partial(context.once, key, partial(self._check_chats, context))
            for name, source in reading.sources.items():
                if not source.is_generated:
                    check = partial(_check_source, context, name, source)
                    yield partial(context.once, (name, source.path, source.dataset), check)
        if self.screens:
            yield partial(context.once, "own problems", partial(self._check_problems, context))

    def _check_ranks(self, context: Context, row_bytes: int) -> None:
        parts, shared = self.step.parts, context.compute.posttraining_processes
        count = min(shared, context.compute.processes or shared)
        if not (parts.spreads and parts.text and parts.text.tokens_per_update):
            return
        passages = math.ceil(_CHARACTERS_A_TOKEN * parts.text.tokens_per_update / row_bytes)
        if parts.problems_per_update + passages < count:
            key = f"{self.step_name}.step_tokens"
            raise idle_ranks(self.step_name, count, key, count * row_bytes // 2)

    def _check_chats(self, context: Context) -> None:
        assert self.reading and self.reading.chats
        vocabularies = [context.arm_vocabularies()[arm] for arm in self.arms]
        most_bytes = CHAT_PASSAGES * self.reading.passage_bytes
        with blaming(CHATS):
            tokens = check_conversations(self.reading.chats, most_bytes, vocabularies)
            context.check_context(tokens, "the longest conversation, at this passage_bytes,")

    def _check_problems(self, context: Context) -> None:
        assert self.examples.problems.file
        screened = screening(context.pinned(self.screens), patient=False)
        screen_problems(self.examples.problems.file, screened)

    def _check_budget(self, context: Context) -> None:
        costs = self.costs(context, 1)
        check_one_update(costs, self.step_name, self.budget_tokens)
        longest = max(cost.longest_row for cost in costs.values())
        context.check_context(longest, "a training example")

    def _check_longest_problem(self, context: Context) -> None:
        """The user's problems vary widely, and tokenizing a budget's worth would take minutes."""
        examples = self.examples.stream(self.step)
        longest = next(examples)
        room = _CHARACTERS_A_TOKEN * self.budget_tokens - len(longest.prompt)
        while room > 0:
            example = next(examples)
            longest = max(longest, example, key=lambda one: len(one.prompt + one.completion))
            room -= len(example.prompt)
        vocabularies = context.arm_vocabularies().values()
        tokens = max(sum(Meter(one).lengths([longest])[0]) for one in vocabularies)
        context.check_context(tokens, "the longest training example")

    def run(self, job: Job) -> None:
        if file := self.examples.problems.file:
            # Problems of one file may share a wording, so the file's own test rows are no screen.
            questions = screened_questions(job, but=OWN_PROBLEMS)
            screen_problems(file, screening(self.screens, questions))
        step = self.chosen_step(job)
        text = step.parts.text
        supply = self._supply(job) if text else None
        meters = {arm: meter_of(step, Vocabulary.load(job.inputs[arm])) for arm in self.arms}
        passages = text.passages(supply) if text and supply else None
        if passages and supply and "replay" in job.inputs:
            passages = with_replay(
                passages, job.inputs["replay"], supply.subject, self.examples.seed
            )
        schedule = make_schedule(
            self.chosen_examples(job).stream(step, self._strata_left_out(job)),
            meters,
            step_name=self.step_name,
            budget_tokens=step.parts.usable(self.budget_tokens),
            problems_per_update=step.parts.problems_per_update,
            rollouts=step.parts.rollout_size,
            passages=passages,
            text_due=text.tokens_due if text else None,
        )
        replace(schedule, notes=text.notes(supply) if text and supply else {}).save(job.out)

    def _strata_left_out(self, job: Job) -> frozenset[str]:
        if "signal" not in job.inputs:
            return frozenset()
        trial = self.chosen_trial(job)
        settings = trial.settings if trial else self.combination
        measured = read_json(job.inputs["signal"])["variants"]
        return frozenset(next(one["left_out"] for one in measured if one["settings"] == settings))

    def _supply(self, job: Job) -> TextSupply:
        assert self.reading
        vocabularies = (Vocabulary.load(job.inputs[key]) for key in ("subject", "original"))
        reading = self.reading.model_copy(update={"questions": screened_questions(job)})
        return TextSupply(reading, held_out_documents(job.inputs["held_out"]), *vocabularies)


def _check_source(context: Context, name: str, source: Source) -> None:
    check_source(name, context.pinned(source))
