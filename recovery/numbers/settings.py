"""The recipe of an experiment on number encodings. docs/numbers.md describes each key."""

from typing import Literal, Self

from pydantic import Field, model_validator

from data_gen.base.format_version import FORMAT_VERSION
from data_gen.base.settings import Count, LearningRate, RunName, Settings
from data_gen.corpus.settings import Source
from data_gen.numbers.tasks import TaskSettings
from data_gen.numbers.traces import Grammar
from recovery.training.settings import Precision

Name = Literal[
    "digits",
    "chunks",
    "reversed",
    "place_role",
    "abacus",
    "xval",
    "fone",
    "bittokens",
    "calculator",
]


class EncodingSettings(Settings):
    # Abacus: in training, a pass's digit positions are all shifted by less than this.
    offsets: int = Field(100, ge=1, le=1000)
    # xVal: the value that is written as 1. None takes logarithms instead.
    unit: float | None = Field(None, gt=0)
    # FoNE: the places before and after the decimal mark.
    places: tuple[int, int] = (17, 32)
    # The calculator: a learnt vector for each position in a trace.
    trace_positions: bool = False
    # The calculator's steps.
    grammar: Grammar = "split"
    # BitTokens: the bits stand in the place of the token's vector, as in its authors' code.
    replaces_vector: bool = True

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        if not (1 <= self.places[0] <= 100 and 0 <= self.places[1] <= 100):
            raise ValueError("places are 1 to 100 before the decimal mark, and 0 to 100 after it")
        return self


class Description(Settings):
    """What a saved model's folder says of its encoding."""

    format_version: int = FORMAT_VERSION
    name: Name
    settings: EncodingSettings
    loops: int = 1
    # The size of the embeddings of the arm that it was grafted onto.
    scale: float | None = None
    # Whether that arm kept its own tokens for numbers.
    beside: bool = False


class Backbone(Settings):
    width: int = Field(128, ge=8)
    layers: int = Field(2, ge=1)
    heads: int = Field(4, ge=1)
    # The layers run this often, and the input is added again before every repeat.
    loops: int = Field(1, ge=1)
    # Train on a random number of loops, of which the first carry no gradient.
    progressive: bool = False

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width {self.width} is no multiple of twice the {self.heads} heads")
        return self


class Training(Settings):
    steps: Count = Field(2000, ge=1)
    problems_per_step: Count = Field(64, ge=1)
    learning_rate: LearningRate = 0.01
    # BitTokens: begin products and quotients with few bits, and share steps out by weakness.
    curriculum: bool = False
    # Of the passes in training. Weights and tests are always fp32.
    precision: Precision = "fp32"
    micro_batch_tokens: Count = Field(8192, ge=1)


class Text(Source):
    """Ordinary text beside the problems."""

    # Of a step's bytes, and of its loss.
    share: float = Field(0.5, gt=0, lt=1)
    held_out_bytes: Count = Field(50_000, ge=1)
    generated: None = None


class Reinforcement(Settings):
    steps: Count = Field(50, ge=1)
    problems_per_step: Count = Field(16, ge=1)
    group_size: int = Field(8, ge=2)
    learning_rate: LearningRate = 1e-5


class Evaluation(Settings):
    problems: Count = Field(1000, ge=2)
    validation_problems: Count = Field(200, ge=2)
    # Further tests, each with tasks of its own, such as longer operands.
    tests: dict[str, TaskSettings] = Field(default_factory=dict)
    # ArithMark 2.0's file.
    choices_file: str | None = Field(None, min_length=1)


class Experiment(Settings):
    name: RunName
    seed: int = Field(0, ge=0)
    # The first is the baseline of the paired intervals.
    encodings: tuple[Name, ...] = Field(min_length=1)
    encoding: EncodingSettings = EncodingSettings()
    backbone: Backbone = Backbone()
    tasks: TaskSettings = TaskSettings()
    training: Training = Training()
    text: Text | None = None
    grpo: Reinforcement | None = None
    evaluation: Evaluation = Evaluation()

    @property
    def is_calculator(self) -> bool:
        return "calculator" in self.encodings

    @model_validator(mode="after")
    def _check_parts_fit(self) -> Self:
        if len(set(self.encodings)) < len(self.encodings):
            raise ValueError("encodings lists one twice")
        if "held out" in self.evaluation.tests:
            raise ValueError("`held out` is the name of the main test; give yours another")
        if self.grpo and not self.is_calculator:
            raise ValueError("grpo runs only on the calculator")
        if self.text and (
            others := {"xval", "fone", "bittokens", "calculator"} & {*self.encodings}
        ):
            raise ValueError(f"{min(others)} has no bits per byte, so it cannot go with text")
        has_more = len(self.encodings) > 1 or self.evaluation.tests or self.evaluation.choices_file
        if self.is_calculator and (has_more or self.tasks != TaskSettings()):
            raise ValueError("the calculator has its own problems, and stands alone in a recipe")
        return self
