"""Training one encoding from scratch, on the problems that every encoding of its recipe gets."""

import random
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NotRequired, Self, TypedDict

import torch
import transformers

from data_gen.base.files import write_json
from data_gen.numbers import traces
from data_gen.numbers.questions import OPERATIONS, SIGNS, Question
from data_gen.numbers.tasks import TaskSettings, draw_question
from recovery.numbers import folders
from recovery.numbers.curriculum import Curriculum
from recovery.numbers.gradient import add_gradient
from recovery.numbers.grpo import GrpoFacts, reinforce
from recovery.numbers.model import Loops
from recovery.numbers.results import held_out, score_calculations, score_questions
from recovery.numbers.settings import (
    Backbone,
    Description,
    Experiment,
    Name,
    Reinforcement,
    Training,
)
from recovery.numbers.text import Passages
from recovery.stages.stage import Job, Stage
from recovery.training import stepwise
from recovery.training.muon import FromScratch
from recovery.training.run import WORK, derive_seed

FACTS = "training.json"
CHECKPOINT = "checkpoint.pt"
# A training is validated so many times, and its curriculum is reviewed so many.
_VALIDATIONS, _CURRICULUM_REVIEWS = 10, 200
_CHECKPOINT_MINUTES = 5


class Validation(TypedDict):
    step: int
    loss: float
    # It has an entry for each task.
    accuracy: dict[str, float]


class TrainingFacts(TypedDict):
    """The content of an encoding's training.json. Some keys are added only at the end."""

    steps: int
    tokens: int
    seconds: float
    validation: list[Validation]
    # It says whether training left out the twins of held-out problems with odd operands.
    left_out_twins: NotRequired[bool]
    grpo: NotRequired[GrpoFacts]
    bits_per_byte: NotRequired[float]
    curriculum: NotRequired[bool]
    problems: NotRequired[int]
    parameters: NotRequired[int]


@dataclass(frozen=True, kw_only=True)
class EncodingTraining(Stage):
    """The stage that writes one encoding's model/ and training.json."""

    description: Description
    backbone: Backbone
    tasks: TaskSettings
    training: Training
    grpo: Reinforcement | None
    text: Passages | None
    validation_problems: int
    seed: int

    models = 1
    memory_remedy = "Lower training.micro_batch_tokens."

    @classmethod
    def of(cls, recipe: Experiment, name: Name, text: Passages | None = None) -> Self:
        return cls(
            name,
            description=Description(
                name=name, settings=recipe.encoding, loops=recipe.backbone.loops
            ),
            backbone=recipe.backbone,
            tasks=recipe.tasks,
            training=recipe.training,
            grpo=recipe.grpo,
            text=text,
            validation_problems=recipe.evaluation.validation_problems,
            seed=recipe.seed,
        )

    @property
    def settings(self) -> dict[str, Any]:
        """The text stands in the manifest as its share and its checksum."""
        text = {"share": self.text.share, "checksum": self.text.checksum} if self.text else None
        return super().settings | {"text": text}

    def run(self, job: Job) -> None:
        trainer = Trainer(self, job.say)
        facts = trainer.train(job.out / WORK / CHECKPOINT, job.progress)
        # A killed attempt may have left part of a model.
        shutil.rmtree(job.out / "model", ignore_errors=True)
        folders.save(trainer.model, self.description, job.out / "model")
        write_json(job.out / FACTS, facts)


class Trainer:
    """An update's randomness depends on its number alone, so a resume repeats an unbroken run."""

    def __init__(self, stage: EncodingTraining, say: Callable[[str], None] = print) -> None:
        self.stage, self.plan, self.say = stage, stage.training, say
        self.is_calculator = stage.description.name == "calculator"
        transformers.set_seed(derive_seed(stage.seed, "numbers"))
        self.model = folders.from_scratch(stage.description, stage.backbone)
        layers = self.model.backbone.base_model.layers
        self.optimiser = FromScratch(
            self.model, layers, self.plan.learning_rate, self.plan.steps, self.plan.weight_decay
        )
        has_curriculum = self.plan.curriculum and stage.description.name == "bittokens"
        self.curriculum = Curriculum(stage.tasks) if has_curriculum else None
        tasks = None if self.is_calculator else stage.tasks
        names = tasks.names if tasks else OPERATIONS.values()
        counts = {str(task): count for task, count in self.plan.mix.items()}
        # Each task stands here as often as the mix says.
        self.mixed = [name for name in names for _ in range(counts.get(name, 1))]
        self.validation = held_out(tasks, "validation", stage.validation_problems)
        self.facts = TrainingFacts(
            steps=0, tokens=0, seconds=0.0, validation=[], left_out_twins=bool(stage.tasks.bits)
        )

    def train(self, checkpoint: Path, progress: Callable[[int, int], object]) -> TrainingFacts:
        """Train to the end, going on from the file `checkpoint` if it exists."""
        parts = [self.model, *self.optimiser.optimisers, *self.optimiser.schedules]
        if saved := stepwise.restore(checkpoint, parts):
            self.facts = saved["facts"]
            if levels := saved["curriculum"]:
                self.curriculum = Curriculum(self.stage.tasks, *levels)

        def timed_update(number: int) -> None:
            started = time.monotonic()
            self._update(number)
            self.facts["seconds"] += time.monotonic() - started
            progress(self.facts["tokens"], round(self.facts["tokens"] / number * self.plan.steps))

        left = range(self.facts["steps"] + 1, self.plan.steps + 1)
        stepwise.take_steps(left, timed_update, checkpoint, parts, self._state, _CHECKPOINT_MINUTES)
        # GRPO keeps no checkpoint of its own, so a stop within it comes back to this one.
        stepwise.keep(checkpoint, parts, self._state())
        return self._finish()

    def _finish(self) -> TrainingFacts:
        stage, facts = self.stage, self.facts.copy()
        if stage.grpo:
            facts["grpo"] = reinforce(
                self.model,
                stage.grpo,
                self.validation,
                seed=stage.seed,
                micro_batch_tokens=self.plan.micro_batch_tokens,
            )
        if stage.text:
            facts["bits_per_byte"] = stage.text.bits_per_byte(self.model.eval())
        facts["curriculum"] = self.curriculum is not None
        facts["problems"] = self.plan.steps * self.plan.problems_per_step
        facts["parameters"] = sum(weight.numel() for weight in self.model.parameters())
        return facts

    def _update(self, number: int) -> None:
        rng = random.Random(derive_seed(self.stage.seed, "numbers", number))
        torch.manual_seed(rng.getrandbits(63))
        problems = [self._draw_problem(rng) for _ in range(self.plan.problems_per_step)]
        rows = [self.model.encoding.row(prompt, answer) for prompt, answer in problems]
        learn = partial(
            add_gradient,
            self.model,
            micro_batch_tokens=self.plan.micro_batch_tokens,
            loops=self._draw_loops(rng) if self.stage.backbone.progressive else None,
            bf16=self.plan.precision == "bf16",
        )
        if text := self.stage.text:
            problem_bytes = sum(len(prompt + answer) for prompt, answer in problems)
            passages = text.draw(self.model.encoding, problem_bytes, rng)
            # In one mean, the text's many tokens would drown the few of the answers.
            loss = learn(rows, weights=[1 - text.share] * len(rows))
            loss += learn(passages, weights=[text.share] * len(passages))
            rows += passages
        else:
            loss = learn(rows)
        self.optimiser.step()
        self.facts["steps"] = number
        self.facts["tokens"] += sum(len(row.tokens) for row in rows)
        if self.curriculum and self._is_due(number, _CURRICULUM_REVIEWS):
            self.curriculum.review(self._log_smape, number / self.plan.steps, rng)
        if self._is_due(number, _VALIDATIONS):
            self._validate(number, loss)

    def _is_due(self, update: int, times: int) -> bool:
        """Tell whether this is one of so many evenly spaced updates, which include the last."""
        return update * times // self.plan.steps > (update - 1) * times // self.plan.steps

    def _validate(self, update: int, loss: float) -> None:
        score = score_calculations if self.is_calculator else score_questions
        results = score(self.model, self.validation)
        accuracy = {
            task: fmean(row["correct"] for row in results if row["task"] == task)
            for task in dict.fromkeys(row["task"] for row in results)
        }
        self.facts["validation"].append(Validation(step=update, loss=loss, accuracy=accuracy))
        scores = ", ".join(f"{task} {share:.0%}" for task, share in accuracy.items())
        self.say(f"  {self.stage.name}, step {update:,}: loss {loss:.3f}; {scores}")

    def _draw_problem(self, rng: random.Random) -> tuple[str, str]:
        """Return a prompt and its right completion."""
        if self.is_calculator:
            sign, grammar = SIGNS[rng.choice(self.mixed)], self.stage.description.settings.grammar
            prompt = traces.draw_calculation(sign, "training", rng, uniform=False).prompt
            return prompt, traces.Calculation.parse(prompt).training_trace(grammar, rng)
        tasks = self.stage.tasks
        if self.curriculum:
            question = self.curriculum.draw(rng)
        else:
            question = draw_question(rng.choice(self.mixed), tasks, "training", rng)
        return question.prompt, question.completion

    def _draw_loops(self, rng: random.Random) -> Loops:
        learnt = rng.randint(1, self.model.loops)
        return Loops(
            without_gradient=rng.randint(0, self.model.loops - learnt), with_gradient=learnt
        )

    def _log_smape(self, questions: Sequence[Question]) -> float:
        return fmean(row["log_smape"] for row in score_questions(self.model, questions))

    def _state(self) -> dict[str, Any]:
        """Return what a checkpoint keeps beside the weights and the optimiser."""
        levels = [self.curriculum.open_levels, self.curriculum.shares] if self.curriculum else None
        return {"facts": self.facts, "curriculum": levels}
