"""The files of a run folder. A study writes by these classes, and the report reads by them."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, StringConstraints

from data_gen.base.files import write_json
from data_gen.base.format_version import FORMAT_VERSION
from data_gen.languages import Wordings
from evals.arms import ARMS
from evals.stats.settings import AnalysisSettings

INDEX, MANIFEST, RECIPE = "study.json", "manifest.json", "recipe.yaml"
REPORTS = ("report.json", "report.md", "report.html")
# A repair stores each passage's bits per byte, and the choice after each of its steps.
PASSAGES, CHOICE = "passages.jsonl", "choice.json"
# It also stores what each model wrote, and what these other classes of this file describe.
REPLIES, WORKS, REPLAY = "replies.jsonl", "works.json", "replay.json"
DIFFICULTY, LAST_CHECK, BENEFIT = "difficulty.json", "last_check.json", "benefit.json"
# A repair's one cure goes by this name.
REPAIR = "repair"
# The report reads no other file of a stage, and so a bundle holds no other.
STAGE_FILES = (
    *(MANIFEST, "results.jsonl", "bits_per_byte.json", "metrics.jsonl", "training.json"),
    *("problems.json", "rate.json", "signal.json", "groups.jsonl", PASSAGES, CHOICE),
    *(REPLIES, WORKS, REPLAY, DIFFICULTY, LAST_CHECK, BENEFIT),
)

# rescue.py describes the models whose role is `rescue`.
# A stage that only a variant has is named STAGE@VARIANT.
VARIANT_MARK = "@"

Role = Literal["base", "before", "after", "checkpoint", "rescue", "control"]
# A bundle may come from a stranger, so a stage must not point outside it.
StageFolder = Annotated[str, StringConstraints(pattern=r"^stages/[^/\\.][^/\\]*$")]
Time = Annotated[datetime, AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC))]


def write_checked(path: Path, shape: type[BaseModel], content: dict[str, Any]) -> None:
    """Check the content, but write it as it is given: its bytes may be a later stage's input."""
    shape.model_validate(content)
    write_json(path, content)


class ModelEntry(BaseModel):
    """A scored model: its place in the report, and the names of its stages."""

    role: Role
    probe: str
    training: str | None = None
    # In a chain of steps, these stages trained the model before `training` did.
    earlier: list[str] = []
    arm: str | None = None
    method: str | None = None
    seed: int | None = None
    # A checkpoint has a number, and was taken after the update `step`.
    checkpoint: int | None = None
    step: int | None = None
    endpoints: dict[str, str] = {}
    # In a repair, this stage holds the model's replies.
    replies: str | None = None

    @property
    def trainings(self) -> list[str]:
        return [*self.earlier, self.training] if self.training else []


class StepEntry(BaseModel):
    """A step of a cure. Its `label` stands for it in the names of stages."""

    name: str
    label: str
    budget_tokens: int
    wordings: Wordings | None = None
    arms: tuple[str, ...] = ARMS


class MethodEntry(BaseModel):
    arms: tuple[str, ...] = ARMS
    # A plain model loads without the method's code, and so can be exported.
    is_plain: bool
    # A method that is not judged stays outside the verdict even if the recipe lists it.
    judged: bool = True
    # Recovery pretraining has no problems, and the budget does not apply to it.
    is_pretraining: bool = False
    # None stands for the study's.
    wordings: Wordings | None = None
    # Only a named chain lists its steps.
    steps: list[StepEntry] = []

    @property
    def unmatched_steps(self) -> list[str]:
        """List the steps of a chain that trained only the subject."""
        return [step.name for step in self.steps if step.arms != ARMS]


class EndpointEntry(BaseModel):
    title: str
    note: str = ""


class VariantEntry(BaseModel):
    """A variant's fields, which stand in the place of the study's own."""

    budget_tokens: int
    method_entries: dict[str, MethodEntry]
    models: list[ModelEntry]


class StudyIndex(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    note: str = ""
    recipe: dict[str, Any]
    analysis: AnalysisSettings
    # The verdict covers these methods.
    methods: list[str]
    method_entries: dict[str, MethodEntry] = {}
    endpoint_entries: dict[str, EndpointEntry] = {}
    budget_tokens: int
    training_wordings: Literal["training", "probe", "both", "file"]
    # A stage has no folder here until it is finished.
    stages: dict[str, StageFolder | None]
    # These stages are unfinished, but their folders are known since their inputs are finished.
    ready: dict[str, StageFolder] = {}
    output_hashes: dict[str, str] = {}
    models: list[ModelEntry]
    # The report repeats these warnings about the study's inputs among its cautions.
    warnings: list[str] = []
    variants: dict[str, VariantEntry] = {}

    @property
    def is_repair(self) -> bool:
        return bool(self.recipe.get("repair"))

    def method(self, name: str) -> MethodEntry:
        return self.method_entries.get(name) or MethodEntry(is_plain=True)

    def steps(self, cure: str) -> list[StepEntry]:
        """List a cure's steps. A single method is a chain of one."""
        entry, budget = self.method(cure), self.budget_tokens
        alone = StepEntry(name=cure, label=cure, budget_tokens=budget, wordings=entry.wordings)
        return entry.steps or [alone]


class StageCost(BaseModel):
    seconds: float
    device: str
    processes: int


class OutputFile(BaseModel):
    sha256: str
    bytes: int | None = None


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    stage: str
    fingerprint: str
    version: int
    settings: dict[str, Any]
    inputs: dict[str, Any]
    outputs: dict[str, OutputFile] = {}
    output_hash: str
    packages: dict[str, str]
    finished: Time
    cost: StageCost
    # If the stage scored or rewarded, it did so with this version of the grader.
    grader: int = 1


class LoggedUpdate(BaseModel):
    """A line of metrics.jsonl. `step` counts the updates, and `tokens` is the total so far."""

    step: int
    tokens: int
    loss: float | None = None
    reward: float | None = None


class TrainingFacts(BaseModel):
    steps: int
    tokens: int
    learning_rate: float
    mixed_groups: float | None = None
    teacher_tokens: int = 0
    # Only the step `rows` has these.
    new_rows: int | None = None
    fitted_rows: int | None = None


class Trial(BaseModel):
    learning_rate: float
    # A sweep may cover other settings beside the learning rate.
    settings: dict[str, Any] = {}
    accuracy: dict[str, float]


class Sweep(BaseModel):
    learning_rate: float
    settings: dict[str, Any] = {}
    tokens: int
    # The choice was made among `trials`. A shorter round may have come before them.
    trials: list[Trial]
    early_trials: list[Trial] = []
    # This is set where even the deciding trials had only a share of the budget.
    finalists: int = 0


class Validation(BaseModel):
    accuracy: float
    bits_per_byte: dict[str, float]
    # This is the share of its replies that passed all checks, if it wrote any.
    replies: float | None = None
    # It needs so many bits per byte for the original's replies, in the mean over all prompts.
    drift: float | None = None
    # At these measures of its replies, it is shown to be worse than the model that was given.
    worse_at: list[str] = []


class Candidate(BaseModel):
    settings: dict[str, Any]
    training: TrainingFacts
    validation: Validation


class Choice(BaseModel):
    start: Validation
    trials: list[Candidate]
    # This is the trial's number, or None where the model that the step started from was kept.
    kept: int | None
    validation: Validation


class Works(BaseModel):
    # By language, this names the work of each passage that is measured on.
    of_passages: dict[str, list[str]]
    # No whole works of these languages could be left out of training.
    also_trained_on: list[str]


class Reply(BaseModel):
    """A line of replies.jsonl: what a model wrote to one prompt."""

    item: str
    language: str
    prompt: str
    # This is set where the prompt is from the user's conversations, and not made from text.
    is_own: bool
    text: str
    in_language: bool
    stops: bool
    loops: bool
    tokens: int
    # The original's tokenizer lacks these among them.
    new_tokens: int
    # The model needs so many bits for the original's reply to the prompt, which has so many bytes.
    original_bits: float
    original_bytes: int


class ReplayedLanguage(BaseModel):
    written: int
    kept: int
    # This counts the kept conversations in the swapped model's tokens.
    tokens: int


class Replay(BaseModel):
    # The conversations make this share of the tokens of text. It falls where few were kept.
    share: float
    languages: dict[str, ReplayedLanguage]
    # The original read and wrote so many of its own tokens.
    teacher_tokens: int


class Difficulty(BaseModel):
    # These take the place of the recipe's keys under `problems`.
    problems: dict[str, Any]
    # This is the original's, on validation problems.
    accuracy: float


class LastCheck(BaseModel):
    # If the trained model is worse at any measure of its replies, the given one is returned.
    worse_at: list[str]


class TextCost(BaseModel):
    """What one language's held-out passages cost one model."""

    words: int
    tokens: int
    new_tokens: int
    words_read_a_second: float


class ModelCost(BaseModel):
    texts: dict[str, TextCost]
    tokens_written_a_second: float


class Benefit(BaseModel):
    original: ModelCost
    repaired: ModelCost


class GroupFigures(BaseModel):
    groups: int
    mixed: float
    correct: float
    extracted: float
    cut_off: float


class SampledVariant(BaseModel):
    settings: dict[str, Any]
    has_signal: bool
    arms: dict[str, GroupFigures]
    strata: dict[str, GroupFigures]
    left_out: list[str]


class Signal(BaseModel):
    tokens: int
    variants: list[SampledVariant]
