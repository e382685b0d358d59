"""Training one encoding from scratch, on the problems that every encoding of its recipe gets."""

import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import transformers

from data_gen.numbers import traces
from data_gen.numbers.questions import OPERATIONS, Question
from data_gen.numbers.tasks import draw_question
from recovery.numbers import folders
from recovery.numbers.curriculum import Curriculum
from recovery.numbers.gradient import add_gradient
from recovery.numbers.grpo import reinforce
from recovery.numbers.model import NumberModel
from recovery.numbers.results import held_out, score_calculations, score_questions
from recovery.numbers.settings import Description, Experiment, Name
from recovery.numbers.text import Passages
from recovery.training import stepwise
from recovery.training.muon import FromScratch
from recovery.training.run import derive_seed

_REVIEWS, _CURRICULUM_REVIEWS = 10, 200
_RESUME_MINUTES = 5


class Trainer:
    """A step's randomness depends on its number alone, so a resumed run repeats an unbroken one."""

    def __init__(
        self,
        recipe: Experiment,
        name: Name,
        say: Callable[[str], None],
        text: Passages | None = None,
    ) -> None:
        self.recipe, self.plan, self.say, self.text = recipe, recipe.training, say, text
        transformers.set_seed(derive_seed(recipe.seed, "numbers"))
        self.description = Description(
            name=name, settings=recipe.encoding, loops=recipe.backbone.loops
        )
        self.model: NumberModel = folders.from_scratch(self.description, recipe.backbone)
        layers = self.model.backbone.base_model.layers
        self.optimiser = FromScratch(self.model, layers, self.plan.learning_rate, self.plan.steps)
        is_staged = self.plan.curriculum and name == "bittokens"
        self.curriculum = Curriculum(recipe.tasks) if is_staged else None
        tasks = None if recipe.is_calculator else recipe.tasks
        self.validation = held_out(tasks, "validation", recipe.evaluation.validation_problems)
        self.facts: dict[str, Any] = {"steps": 0, "tokens": 0, "seconds": 0.0, "validation": []}

    def train(self, path: Path, progress: Callable[[int, int], object]) -> dict[str, Any]:
        """`path` is for its resume point."""
        parts = [self.model, *self.optimiser.optimisers, *self.optimiser.schedules]
        if saved := stepwise.restore(path, parts):
            self.facts, levels = saved["facts"], saved["curriculum"]
            self.curriculum = levels and Curriculum(self.recipe.tasks, *levels)

        def step(number: int) -> None:
            started = time.monotonic()
            self._step(number)
            self.facts["seconds"] += time.monotonic() - started
            progress(self.facts["tokens"], round(self.facts["tokens"] / number * self.plan.steps))

        steps = range(self.facts["steps"] + 1, self.plan.steps + 1)
        stepwise.take_steps(steps, step, path, parts, self._state, _RESUME_MINUTES)
        stepwise.keep(path, parts, self._state())
        if self.recipe.grpo:
            self.facts["grpo"] = reinforce(self.model, self.recipe, self.validation)
        if self.text:
            self.facts["bits_per_byte"] = self.text.bits_per_byte(self.model.eval())
        return self.facts | {
            "curriculum": self.curriculum is not None,
            "problems": self.plan.steps * self.plan.problems_per_step,
            "parameters": sum(weight.numel() for weight in self.model.parameters()),
        }

    def _step(self, step: int) -> None:
        rng = random.Random(derive_seed(self.recipe.seed, "numbers", step))
        torch.manual_seed(rng.getrandbits(63))
        problems = [self._draw(rng) for _ in range(self.plan.problems_per_step)]
        rows = [self.model.encoding.row(*one) for one in problems]
        loops = None
        if self.recipe.backbone.progressive:
            learnt = rng.randint(1, self.model.loops)
            loops = rng.randint(0, self.model.loops - learnt), learnt
        learn = partial(
            add_gradient,
            self.model,
            micro_batch_tokens=self.plan.micro_batch_tokens,
            loops=loops,
            bf16=self.plan.precision == "bf16",
        )
        if self.text:
            size = sum(len(prompt + answer) for prompt, answer in problems)
            passages, share = self.text.draw(self.model.encoding, size, rng), self.text.share
            # Apart, or the text's many tokens would drown the few of the answers.
            loss = learn(rows, weights=[1 - share] * len(rows))
            loss += learn(passages, weights=[share] * len(passages))
            rows += passages
        else:
            loss = learn(rows)
        self.optimiser.step()
        self.facts["steps"] = step
        self.facts["tokens"] += sum(len(row.tokens) for row in rows)
        if self.curriculum and self._is_due(step, _CURRICULUM_REVIEWS):
            self.curriculum.review(self._log_smape, step / self.plan.steps, rng)
        if self._is_due(step, _REVIEWS):
            score = score_calculations if self.recipe.is_calculator else score_questions
            results = score(self.model, self.validation)
            accuracy = {
                task: fmean(row["correct"] for row in results if row["task"] == task)
                for task in dict.fromkeys(row["task"] for row in results)
            }
            self.facts["validation"].append({"step": step, "loss": loss, "accuracy": accuracy})
            scores = ", ".join(f"{task} {share:.0%}" for task, share in accuracy.items())
            self.say(f"  {self.description.name}, step {step:,}: loss {loss:.3f}; {scores}")

    def _is_due(self, step: int, times: int) -> bool:
        return step * times // self.plan.steps > (step - 1) * times // self.plan.steps

    def _draw(self, rng: random.Random) -> tuple[str, str]:
        """A prompt and its completion."""
        if self.recipe.is_calculator:
            sign = rng.choice(list(OPERATIONS))
            prompt = traces.draw_calculation(sign, "training", rng, uniform=False).prompt
            return prompt, traces.Calculation.parse(prompt).trace(self.recipe.encoding.grammar)
        tasks = self.recipe.tasks
        if self.curriculum:
            question = self.curriculum.draw(rng)
        else:
            question = draw_question(rng.choice(tasks.names), tasks, "training", rng)
        return question.prompt, question.completion

    def _log_smape(self, questions: Sequence[Question]) -> float:
        return fmean(row["log_smape"] for row in score_questions(self.model, questions))

    def _state(self) -> dict[str, Any]:
        levels = self.curriculum and [self.curriculum.open_levels, self.curriculum.shares]
        return {"facts": self.facts, "curriculum": levels}
