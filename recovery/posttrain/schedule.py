"""One schedule for both arms, fixed beforehand from the worst case of the dearer arm."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Self

from data_gen.errors import InputError
from data_gen.examples import Example
from data_gen.languages import EXAMPLE_END
from recovery.tokens.answers import encode_together
from recovery.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Rollouts:
    """What sampling adds to the cost of a problem."""

    group_size: int
    spare_tokens: int


@dataclass(frozen=True)
class Cost:
    """The most that some examples can cost one arm. Without rollouts, it is what they do cost."""

    rollouts: Rollouts | None
    examples: int = 0
    prompt_tokens: int = 0
    answer_tokens: int = 0
    longest_prompt: int = 0
    longest_answer: int = 0

    def plus(self, examples: list[Example], vocabulary: Vocabulary) -> "Cost":
        encoded = [encode_example(example, vocabulary) for example in examples]
        prompts, answers = ([len(ids) for ids in part] for part in zip(*encoded, strict=True))
        return Cost(
            self.rollouts,
            self.examples + len(examples),
            self.prompt_tokens + sum(prompts),
            self.answer_tokens + sum(answers),
            max(self.longest_prompt, *prompts),
            max(self.longest_answer, *answers),
        )

    @property
    def completion_limit(self) -> int:
        return self.longest_answer + (self.rollouts.spare_tokens if self.rollouts else 0)

    @property
    def longest_row(self) -> int:
        return self.longest_prompt + self.completion_limit

    @property
    def tokens(self) -> int:
        if self.rollouts is None:
            return self.prompt_tokens + self.answer_tokens
        once_each = self.prompt_tokens + self.examples * self.completion_limit
        return self.rollouts.group_size * once_each


def encode_example(example: Example, vocabulary: Vocabulary) -> tuple[list[int], list[int]]:
    completion = example.completion + EXAMPLE_END
    prompt_ids, (answer_ids,) = encode_together(vocabulary, example.prompt, [completion])
    return prompt_ids, answer_ids


@dataclass(frozen=True)
class Schedule:
    budget_tokens: int
    rollouts: Rollouts | None
    steps: list[list[Example]]

    @property
    def examples(self) -> list[Example]:
        return [example for step in self.steps for example in step]

    def cost(self, vocabulary: Vocabulary) -> Cost:
        """Counted afresh, so the cap also holds for the tokenizer that an arm really has."""
        cost = Cost(self.rollouts).plus(self.examples, vocabulary)
        if cost.tokens > self.budget_tokens:
            raise InputError(
                f"this arm could spend {cost.tokens:,} tokens of a budget of "
                f"{self.budget_tokens:,}: the schedule was made for another tokenizer"
            )
        return cost

    def save(self, folder: Path) -> None:
        (folder / "schedule.json").write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        saved = json.loads((folder / "schedule.json").read_text(encoding="utf-8"))
        return cls(
            saved["budget_tokens"],
            saved["rollouts"] and Rollouts(**saved["rollouts"]),
            [[Example(**example) for example in step] for step in saved["steps"]],
        )


def make_schedule(
    examples: Iterator[Example],
    vocabularies: Mapping[str, Vocabulary],
    *,
    method: str,
    budget_tokens: int,
    problems_per_step: int,
    rollouts: Rollouts | None,
) -> Schedule:
    """As many whole steps as every arm can afford."""
    steps: list[list[Example]] = []
    costs = dict.fromkeys(vocabularies, Cost(rollouts))
    while True:
        step = list(islice(examples, problems_per_step))
        costs = {arm: cost.plus(step, vocabularies[arm]) for arm, cost in costs.items()}
        if not steps:
            check_one_step(costs, method, budget_tokens)
        elif any(cost.tokens > budget_tokens for cost in costs.values()):
            return Schedule(budget_tokens, rollouts, steps)
        steps.append(step)


def check_one_step(costs: Mapping[str, Cost], method: str, budget_tokens: int) -> None:
    dearer = max(costs, key=lambda arm: costs[arm].tokens)
    if costs[dearer].tokens > budget_tokens:
        raise InputError(
            f"posttraining.budget_tokens is {budget_tokens:,}, below one {method} step, which can "
            f"cost the {dearer} {costs[dearer].tokens:,} tokens. Raise the budget, or lower "
            f"{method}.problems_per_step."
        )


def checkpoint_steps(steps: int, checkpoints: int) -> tuple[int, ...]:
    """Half the steps, a quarter and so on, in rising order: even spacing on a log axis."""
    return tuple(max(1, steps >> halvings) for halvings in range(checkpoints, 0, -1))
