"""The recipe's `analysis` section. Light to import, because every recipe holds one."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from data_gen.base.settings import Count, Settings

H51_REFERENCE = 0.4706
H51_REFERENCE_CI = (0.3571, 0.5871)


class AnalysisSettings(Settings):
    reference: float | Literal["measured"] = Field(
        H51_REFERENCE,
        description="The share that a method has to beat, or the study's own rescue fraction.",
    )
    reference_ci: tuple[float, float] | None = Field(
        H51_REFERENCE_CI,
        description="The reference's own 95% interval. H51's comes only with H51's reference.",
    )
    reference_tokens: Count | None = Field(
        10**9, gt=0, description="What the reference share cost."
    )
    standard_items: Count = Field(300, gt=0, description="Items reported beside the whole probe.")
    bootstrap_draws: Count = Field(10_000, ge=200, le=10**6)
    bootstrap_seed: int = Field(0, ge=0)

    @property
    def planning_reference(self) -> float:
        """Before a study has measured its own, H51's is the best guess."""
        return H51_REFERENCE if self.reference == "measured" else self.reference

    @field_validator("reference", mode="wrap")
    @classmethod
    def _name_both_kinds(cls, value: Any, read: Callable[[Any], Any]) -> Any:
        """pydantic would give an error for each kind, under keys that no recipe has."""
        try:
            return read(value)
        except ValidationError:
            raise ValueError("takes a finite number such as 0.47, or the word measured") from None

    @model_validator(mode="before")
    @classmethod
    def _leave_h51s_figures_with_its_reference(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if values.get("reference", H51_REFERENCE) in (H51_REFERENCE, str(H51_REFERENCE)):
            return values
        return {"reference_ci": None, "reference_tokens": None, **values}

    @model_validator(mode="after")
    def _check_reference(self) -> Self:
        if self.reference == "measured":
            if self.reference_ci or self.reference_tokens:
                raise ValueError(
                    "a measured reference brings its own interval and cost; set reference_ci and "
                    "reference_tokens to null"
                )
            return self
        if not -1 <= self.reference <= 2:
            raise ValueError(
                f"reference is {self.reference:g}; write it as a share, such as 0.47 for 47%"
            )
        if self.reference_ci is None:
            return self
        low, high = self.reference_ci
        # A resolved recipe spells the interval out, so an override of the reference inherits it.
        if self.reference_ci == H51_REFERENCE_CI and self.reference != H51_REFERENCE:
            raise ValueError(
                f"reference is {self.reference:g}, but reference_ci is still the interval of "
                f"H51's {H51_REFERENCE}; give your own reference_ci and "
                "reference_tokens, or null for each"
            )
        if not low <= self.reference <= high:
            raise ValueError(
                f"reference_ci ({low:g}, {high:g}) does not contain reference "
                f"{self.reference:g}; give its lower end first, or null"
            )
        return self
