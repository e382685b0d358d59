"""The recipe of an experiment on number encodings."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from data_gen.base.format_version import FORMAT_VERSION
from data_gen.base.settings import Count, LearningRate, RunName, Settings
from data_gen.corpus.settings import Source
from data_gen.numbers.questions import OPERATIONS
from data_gen.numbers.tasks import Task, TaskSettings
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

# This is the title of the test on the tasks that were trained.
MAIN_TEST = "held out"
# This ends the title of those problems of a test that are their own odd twins.
ODD = ", odd operands"
_WITHOUT_BITS_PER_BYTE = {"xval", "fone", "bittokens", "calculator"}


class EncodingSettings(Settings):
    """The details of the encodings. Each key is read by only one of them."""

    offsets: int = Field(100, ge=1, le=1000)
    """In training, `abacus` shifts the digits' positions by a random amount below this. That also
    trains the positions that only longer numbers reach."""

    unit: float | None = Field(None, gt=0)
    """`xval` divides each value by this before the model sees it. With None, it takes logarithms
    instead, which reach up to 1e15."""

    places: tuple[int, int] = (17, 32)
    """`fone` holds so many places before and after the decimal mark, up to 100 each. A number with
    more stays text, which the model has not learnt to write."""

    trace_positions: bool = False
    """Whether the calculator gets a learnt vector for each position of a trace, which is its
    written working. The published calculator has none."""

    grammar: Grammar = "split"
    """The steps that the calculator writes. `split` breaks up those at which a model of the `plain`
    grammar fails most: the sign, the digits of a quotient and the rounding."""

    replaces_vector: bool = True
    """Whether `bittokens` puts a number's bits in the place of its token's vector, as its authors'
    code does. Otherwise they are added to it, as their paper says."""

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        if not (1 <= self.places[0] <= 100 and 0 <= self.places[1] <= 100):
            raise ValueError("places are 1 to 100 before the decimal mark, and 0 to 100 after it")
        return self


class Description(Settings):
    """The content of encoding.json, which says how a saved model reads and writes numbers."""

    format_version: int = FORMAT_VERSION
    name: Name
    settings: EncodingSettings
    loops: int = 1
    # This is the size of the embeddings of the arm that it was grafted onto, if it is a graft.
    scale: float | None = None
    # This says whether that arm kept its own tokens for numbers.
    beside: bool = False


class Backbone(Settings):
    """The transformer that is trained from scratch. Every encoding gets the same one."""

    width: int = Field(128, ge=8)
    """The size of a token's vector. It must be a multiple of twice the number of heads."""

    layers: int = Field(2, ge=1)
    """The number of transformer layers."""

    heads: int = Field(4, ge=1)
    """The number of attention heads in each layer."""

    loops: int = Field(1, ge=1)
    """The layers run this many times, and the input is added again before every repeat."""

    progressive: bool = False
    """Whether each training step draws a number of loops up to `loops`, of which the first few
    carry no gradient."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width {self.width} is no multiple of twice the {self.heads} heads")
        return self


class Training(Settings):
    """How each encoding is trained. The loss covers only the answers."""

    steps: Count = Field(2000, ge=1)
    """The number of updates of the weights."""

    problems_per_step: Count = Field(64, ge=1)
    """The number of problems that each update draws."""

    learning_rate: LearningRate = 0.01
    """The peak rate of both optimisers: Muon for the layers' matrices, and AdamW for the rest. It
    falls to zero over the second half of the training."""

    weight_decay: float = Field(0, ge=0, le=1)
    """Each update shrinks the layers' matrices by this times the rate."""

    mix: dict[Task, Annotated[int, Field(ge=1, le=1000)]] = Field(default_factory=dict)
    """How many times as often each task is drawn in training as one that is left out, such as
    `{division: 7}`. The tests do not follow it."""

    curriculum: bool = False
    """Whether `bittokens` begins products and quotients with few one-bits, and gives weak tasks
    more problems. It then sees as many problems as the other encodings, but not the same ones."""

    precision: Precision = "fp32"
    """The precision of the passes in training. Weights and tests always stay in fp32."""

    micro_batch_tokens: Count = Field(8192, ge=1)
    """The most tokens in one pass through the model. Lower it if memory runs out."""

    @model_validator(mode="after")
    def _check_mix(self) -> Self:
        if self.mix and self.curriculum:
            raise ValueError("the curriculum chooses the tasks' shares itself, so give no mix")
        return self


class Text(Source):
    """Ordinary text that is trained on beside the problems."""

    share: float = Field(0.5, gt=0, lt=1)
    """The share of an update's bytes that is text, and also the text's share of the loss."""

    held_out_bytes: Count = Field(50_000, ge=1)
    """So much of the text is kept out of training, and bits per byte are measured on it."""

    generated: None = None
    """A number experiment cannot generate its text, so this must stay None."""


class Reinforcement(Settings):
    """GRPO on the trained calculator, with a reward for the right answer."""

    steps: Count = Field(50, ge=1)
    """The number of rounds of sampling. A round updates the weights only if some problem got both
    right and wrong answers."""

    problems_per_step: Count = Field(16, ge=1)
    """The number of problems in each round."""

    group_size: int = Field(8, ge=2)
    """The number of answers that are sampled for each problem."""

    learning_rate: LearningRate = 1e-5
    """AdamW's rate, which stays constant."""


class Evaluation(Settings):
    """How the trained models are tested. These keys may change within a folder."""

    problems: Count = Field(1000, ge=2)
    """The number of held-out problems in each test, over all of its tasks."""

    validation_problems: Count = Field(200, ge=2)
    """The number of other held-out problems, whose accuracy is printed during training. Tune on
    that figure, and not on the tests."""

    tests: dict[str, TaskSettings] = Field(default_factory=dict)
    """Further tests by name, such as one on longer operands. Each is a whole `tasks` section."""

    choices_file: str | None = Field(None, min_length=1)
    """A multiple-choice file in the layout of ArithMark 2.0, with the columns `ctx`, `endings` and
    `label`. With None, no such file is scored."""


class Experiment(Settings):
    """Small models that are trained from scratch on the same problems, one for each encoding."""

    name: RunName
    """The name in the comparison, and of the folder under runs/. A recipe without one takes the
    name of its file."""

    seed: int = Field(0, ge=0)
    """It decides the first weights and the training problems, but not the held-out problems."""

    encodings: tuple[Name, ...] = Field(min_length=1)
    """The ways to represent a number that are trained and compared. The first is the baseline of
    the paired gains, and `calculator` must stand alone."""

    encoding: EncodingSettings = EncodingSettings()
    """The details of single encodings."""

    backbone: Backbone = Backbone()
    """The shape of the model."""

    tasks: TaskSettings = TaskSettings()
    """The problems to train and test on. The calculator has its own, and takes none."""

    training: Training = Training()
    """The length and the rate of the training."""

    text: Text | None = None
    """Ordinary text to train on beside the problems, which adds bits per byte to the results. It
    goes only with encodings that write numbers in digits. With None, there are only problems."""

    grpo: Reinforcement | None = None
    """Reinforcement learning after the calculator's training, which `grpo: {}` turns on. Its
    weights are kept only if more validation problems come out right. With None, there is none."""

    evaluation: Evaluation = Evaluation()
    """The tests of the trained models."""

    @property
    def is_calculator(self) -> bool:
        return "calculator" in self.encodings

    @model_validator(mode="after")
    def _check_parts_fit(self) -> Self:
        if len(set(self.encodings)) < len(self.encodings):
            raise ValueError("encodings lists one twice")
        if MAIN_TEST in self.evaluation.tests:
            raise ValueError(f"`{MAIN_TEST}` is the name of the main test; give yours another")
        if any(title.endswith(ODD) for title in self.evaluation.tests):
            raise ValueError(f"a test's odd problems get the ending `{ODD}`; give yours another")
        if self.grpo and not self.is_calculator:
            raise ValueError("grpo runs only on the calculator")
        unscored = _WITHOUT_BITS_PER_BYTE.intersection(self.encodings)
        if self.text and unscored:
            raise ValueError(f"{min(unscored)} has no bits per byte, so it cannot go with text")
        has_more = len(self.encodings) > 1 or self.evaluation.tests or self.evaluation.choices_file
        if self.is_calculator and (has_more or self.tasks != TaskSettings()):
            raise ValueError("the calculator has its own problems, and stands alone in a recipe")
        trained = OPERATIONS.values() if self.is_calculator else self.tasks.names
        if others := set(self.training.mix).difference(trained):
            raise ValueError(f"training.mix names {min(others)}, which is not among the tasks")
        return self
