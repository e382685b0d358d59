"""The number encodings as methods of a study: an arm, fine-tuned with numbers written another way.

They are found by entry point, as any plug-in is, so the core knows nothing of them.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from data_gen.base.settings import Count, distinct_list
from data_gen.examples import Example
from data_gen.numbers.columns import scratchpad_bytes, with_scratchpad
from data_gen.problems import ProblemSettings
from evals.language_model import Responder
from recovery.cures.parts import Parts
from recovery.cures.schedule import Meter
from recovery.cures.step import Method, Rates, Step, StepFamily
from recovery.cures.sweep import Shortlist
from recovery.numbers.settings import Description, EncodingSettings, Name
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.settings import Optimiser

if TYPE_CHECKING:
    from recovery.cures.training import Training

Exploration = Literal["scratchpad", "place_role", "xval", "fone", "bittokens"]


class Exploratory(Optimiser, StepFamily):
    """Fine-tuning with numbers written another way. It adds one method for each encoding."""

    methods: tuple[Exploration, ...] = Field(min_length=1)
    """The encodings to fine-tune both arms with, under the study's budget, seeds and probe. They
    stay outside the verdict and cannot be exported. They go with neither `problems.file` nor
    `problems.chat`."""

    learning_rates: Rates = (1e-5,)
    """The peak learning rates to try. Of several, each encoding takes the one that does best on
    the validation problems."""

    problems_per_step: Count = Field(32, ge=1)
    """The number of problems in each update."""

    shots: int = Field(4, ge=0, le=64)
    """The number of solved problems that stand before each training problem."""

    sweep: dict[str, Any] = Field(default_factory=dict)
    """Other keys of this section, each with a list of values to try. Every combination is tried
    with every rate, as for SFT."""

    shortlist: Shortlist | None = None
    """A first round, in which every trial gets only a share of the budget. With None, every trial
    gets the whole budget."""

    _lists = field_validator("methods", "learning_rates", mode="wrap")(distinct_list)

    @model_validator(mode="after")
    def _check_sweep(self) -> Self:
        # Each step checks the sweep as it is made.
        self.steps(ProblemSettings())
        return self

    def steps(self, problems: ProblemSettings) -> dict[str, Step]:
        if problems.file:
            raise ValueError("exploratory methods need the generated problems; drop problems.file")
        if problems.chat:
            raise ValueError(
                "exploratory methods cannot ask through a template; drop problems.chat"
            )
        shared = self.model_dump(exclude={"methods"}) | {"stem_share": 0}
        return {one: Graft(encoding=one, problems=problems, **shared) for one in self.methods}


class Graft(Method):
    """One encoding's step, and its notation. It trains all weights in one process, as SFT would."""

    judged = False
    not_swept = (*Method.not_swept, "encoding", "problems", "stem_share")

    encoding: Exploration
    problems: ProblemSettings

    @property
    def parts(self) -> Parts:
        return replace(super().parts, notation=self, takes_lora=False)

    @property
    def description(self) -> Description:
        digits, decimals = max(self.problems.digits), max(self.problems.decimals)
        # A graft only adds to the arm's own vectors, so that it erases nothing.
        settings = EncodingSettings(
            unit=10**digits / 2, places=(digits + 1, decimals), replaces_vector=False
        )
        name: Name = "digits" if self.encoding == "scratchpad" else self.encoding
        return Description(name=name, settings=settings, beside=True)

    def reworded(self, example: Example) -> Example:
        return with_scratchpad(example) if self.encoding == "scratchpad" else example

    def meter(self, vocabulary: Vocabulary) -> Meter:
        from recovery.numbers.grafts import EncodedMeter

        return EncodedMeter(vocabulary, self.description)

    def fit(self, training: "Training") -> dict[str, Any]:
        from recovery.numbers.grafts import fit_graft

        return fit_graft(training, self.description)

    def load(self, folder: Path) -> Responder:
        from recovery.numbers.grafts import GraftResponder

        room = scratchpad_bytes(self.problems) if self.encoding == "scratchpad" else 0
        return GraftResponder(folder, room)
