"""A cure is a chain of steps under one budget. A single method is a chain of one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from evals.arms import ARMS
from recovery.cures.step import Step, swept_parts


@dataclass(frozen=True)
class Cure:
    # Both go by the step's name, in the order of training.
    steps: Mapping[str, Step]
    shares: Mapping[str, float]

    @classmethod
    def of_one(cls, name: str, step: Step) -> Self:
        return cls({name: step}, {name: 1})

    @property
    def arms(self) -> tuple[str, ...]:
        """An arm is trained if any step trains it. It passes the other steps unchanged."""
        return tuple(arm for arm in ARMS if any(arm in one.arms for one in self.steps.values()))

    @property
    def is_matched(self) -> bool:
        """Only where every step trains both arms does the tokenizer alone set them apart."""
        return all(step.arms == ARMS for step in self.steps.values())

    @property
    def is_plain(self) -> bool:
        """A plain model loads without our code, so endpoints can score it and it can be shipped."""
        return not any(step.parts.notation for step in self.steps.values())

    @property
    def merges_adapter(self) -> bool:
        """With LoRA, a step on the full weights has to merge the adapter of a step before it."""
        takes_lora = [step.parts.takes_lora for step in self.steps.values()]
        return True in takes_lora and False in takes_lora[takes_lora.index(True) :]

    def budgets(self, budget_tokens: int) -> dict[str, int]:
        """Divide the tokens by the shares. What a step cannot use goes to the later ones."""
        budgets, shares = {}, dict(self.shares)
        for name, step in self.steps.items():
            allowed = int(budget_tokens * (shares[name] / sum(shares.values())))
            budgets[name] = max(parts.usable(allowed) for parts in swept_parts(step))
            budget_tokens -= budgets[name]
            del shares[name]
        return budgets
