"""The recipe's `analysis` section. It is light to import, because every recipe holds one."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from data_gen.base.settings import Count, Settings

H51_REFERENCE = 0.4706
H51_REFERENCE_CI = (0.3571, 0.5871)


class AnalysisSettings(Settings):
    """How a study's results are judged."""

    reference: float | Literal["measured"] = H51_REFERENCE
    """A method has to win back more than this share of the deficit; write 0.47 for 47%. The word
    `measured` takes the share that the study's own recovery pretraining wins back, and needs the
    section `rescue`."""

    reference_ci: tuple[float, float] | None = H51_REFERENCE_CI
    """This is the reference's own 95% interval, for a second test that counts its uncertainty. None
    leaves that test out. A reference other than H51's has no interval unless you give one."""

    reference_tokens: Count | None = Field(10**9, gt=0)
    """The report sets each method's cost beside these tokens, which the reference share cost. None
    leaves that out. A reference other than H51's has no cost unless you give one."""

    standard_items: Count = Field(300, gt=0)
    """If the probe has more items than this, the report also gives the figures for this many of
    its first ones. The verdict is always on the whole probe."""

    bootstrap_draws: Count = Field(10_000, ge=200, le=10**6)
    """The items and seeds are resampled this many times, to cross-check each share's interval. The
    cross-check decides nothing."""

    bootstrap_seed: int = Field(0, ge=0)
    """This seed makes the resampling come out the same every time."""

    @property
    def planning_reference(self) -> float:
        """Before a study has measured its own, H51's is the best guess."""
        return H51_REFERENCE if self.reference == "measured" else self.reference

    @field_validator("reference", mode="wrap")
    @classmethod
    def _name_both_kinds(cls, value: Any, read: Callable[[Any], Any]) -> Any:
        """Give one error, where pydantic would give two under keys that no recipe has."""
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
