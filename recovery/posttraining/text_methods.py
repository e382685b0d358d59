"""What the methods that read text have in common."""

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from data_gen.base.settings import Count
from recovery.posttraining.method import Method, Rates


class Replaying(Method):
    """It trains on problems, and against forgetting on some text."""

    replay_share: float = Field(0.0, ge=0, lt=1)

    @property
    def text_settings(self) -> dict[str, Any]:
        return {"replay_share": self.replay_share} if self.replay_share else {}

    def text_due(self, steps: int, problem_tokens: int) -> float:
        return problem_tokens * self.replay_share / (1 - self.replay_share)


class OnText(Method):
    """It trains on text, and maybe on some problems. H51 claims nothing of it."""

    judged = False
    # Inherited keys that would have no effect.
    unused: ClassVar[tuple[str, ...]] = ()

    learning_rates: Rates = (1e-4,)
    step_tokens: Count = Field(1024, ge=16)
    problems_per_step: Count = Field(0, ge=0)

    @property
    def text_settings(self) -> dict[str, Any]:
        return {"step_tokens": self.step_tokens}

    def text_due(self, steps: int, problem_tokens: int) -> float:
        return steps * self.step_tokens

    @model_validator(mode="after")
    def _check_unused(self) -> Self:
        for key in self.unused:
            if getattr(self, key) != type(self).model_fields[key].default or key in self.sweep:
                raise ValueError(f"{key} has no effect on this method. Leave it out")
        return self
