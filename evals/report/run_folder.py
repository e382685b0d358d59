"""Reads a run folder or a bundle, and refuses one that cannot give a true report."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, StringConstraints, TypeAdapter, ValidationError

from data_gen.errors import InputError
from data_gen.format_version import refuse_newer
from evals.arms import ARMS
from evals.results import Results, read_results
from evals.stats.settings import AnalysisSettings

# All that the report reads of a stage, and so all that a bundle holds of it.
STAGE_FILES = (
    "manifest.json",
    "results.jsonl",
    "bits_per_byte.json",
    "metrics.jsonl",
    "training.json",
    "problems.json",
    "rate.json",
    "signal.json",
    "groups.jsonl",
)
_COLUMNS = ("task", "problem", "prompt", "answer", "extracted")
_RESTORE = "Restore it from a copy, or delete its stage's folder and repeat `recovery run`."

T = TypeVar("T")
# A bundle may come from a stranger, so a stage must not point outside it.
StageFolder = Annotated[str, StringConstraints(pattern=r"^stages/[^/\\.][^/\\]*$")]
Time = Annotated[datetime, AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC))]


class Model(BaseModel):
    role: Literal["base", "before", "after", "checkpoint", "rescue"]
    arm: str | None = None
    method: str | None = None
    seed: int | None = None
    step: int | None = None
    training: str | None = None
    probe: str
    gsm8k: str | None = None


class StudyIndex(BaseModel):
    name: str
    note: str = ""
    recipe: dict[str, Any]
    analysis: AnalysisSettings
    methods: list[str]
    budget_tokens: int
    training_wordings: Literal["training", "probe", "both", "file"]
    stages: dict[str, StageFolder | None]
    models: list[Model]


class StageCost(BaseModel):
    seconds: float
    device: str
    processes: int


class OutputFile(BaseModel):
    sha256: str


class Manifest(BaseModel):
    stage: str
    version: int
    fingerprint: str
    settings: dict[str, Any]
    inputs: dict[str, Any]
    outputs: dict[str, OutputFile] = {}
    output_hash: str
    packages: dict[str, str]
    finished: Time
    cost: StageCost


class LoggedStep(BaseModel):
    step: int
    tokens: int
    loss: float | None = None
    reward: float | None = None


class TrainingFacts(BaseModel):
    steps: int
    tokens: int
    learning_rate: float
    mixed_groups: float | None = None


class Trial(BaseModel):
    learning_rate: float
    # The other settings that the sweep covered.
    settings: dict[str, Any] = {}
    accuracy: dict[str, float]


class Sweep(BaseModel):
    learning_rate: float
    settings: dict[str, Any] = {}
    tokens: int
    # Those that the choice was made among, and those of a shorter round before them.
    trials: list[Trial]
    early_trials: list[Trial] = []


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


@dataclass(frozen=True)
class FinishedStage:
    folder: Path
    manifest: Manifest

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def read(self, name: str, shape: type[T]) -> T:
        return _read(self.folder / name, shape)

    def results(self) -> Results:
        results = read_results(self.folder / "results.jsonl")
        if missing := [name for name in _COLUMNS if not results.has(name)]:
            raise InputError(f"{results.source} has no column {missing[0]!r}. {_RESTORE}")
        return results

    @cached_property
    def steps(self) -> list[LoggedStep]:
        path = self.folder / "metrics.jsonl"
        lines = enumerate(_bytes(path).splitlines(), start=1)
        shape = TypeAdapter(LoggedStep)
        return [_parse(line, shape, f"{path}, line {n}") for n, line in lines if line.strip()]


@dataclass(frozen=True)
class RunFolder:
    folder: Path
    study: StudyIndex
    stages: dict[str, FinishedStage]
    # Finished stages that the current study does not use, oldest first.
    unused: list[FinishedStage]

    def models(self, role: str, **fields: Any) -> list[Model]:
        found = [
            model
            for model in self.study.models
            if model.role == role and all(getattr(model, key) == fields[key] for key in fields)
        ]
        return sorted(found, key=lambda model: (model.seed or 0, model.step or 0))

    def model(self, role: str, **fields: Any) -> Model:
        found = self.models(role, **fields)
        if len(found) != 1:
            which = ", ".join(f"{key} {value}" for key, value in {"role": role, **fields}.items())
            raise InputError(
                f"{self.folder / 'study.json'} lists {len(found)} models with {which}, and the "
                "report needs exactly one. Repeat `recovery run` to write the file anew."
            )
        return found[0]

    def arms(self, role: str, **fields: Any) -> dict[str, Model]:
        return {arm: self.model(role, arm=arm, **fields) for arm in ARMS}

    def results(self, model: Model) -> Results:
        return self.stages[model.probe].results()

    def bits_per_byte(self, model: Model) -> dict[str, float]:
        return self.stages[model.probe].read("bits_per_byte.json", dict[str, float])

    def training(self, model: Model) -> FinishedStage:
        if model.training is None:
            raise InputError(
                f"{self.folder / 'study.json'} names no training stage for {model.probe}, so its "
                "tokens cannot be checked. Repeat `recovery run` to write the file anew."
            )
        return self.stages[model.training]

    @property
    def methods(self) -> list[str]:
        """The declared methods, then the exploratory ones."""
        trained = [model.method or "" for model in self.study.models if model.role == "after"]
        return list(dict.fromkeys(self.study.methods + trained))

    def seeds(self, method: str) -> list[int | None]:
        return list(dict.fromkeys(model.seed for model in self.models("after", method=method)))


def read_run_folder(folder: Path) -> RunFolder:
    if not (folder / "study.json").is_file():
        fault = "it has no study.json" if folder.is_dir() else "there is no such folder"
        raise InputError(
            f"{folder} is not a run folder: {fault}. Give the --out folder of `recovery run`, "
            "or a bundle."
        )
    study = _read(folder / "study.json", StudyIndex, "Repeat `recovery run` to write it anew.")
    named = [
        name
        for model in study.models
        for name in (model.training, model.probe, model.gsm8k)
        if name
    ]
    paths = dict.fromkeys(named) | study.stages
    finished = {
        name: folder / path
        for name, path in study.stages.items()
        if path and (folder / path / "manifest.json").is_file()
    }
    if missing := [name for name in paths if name not in finished]:
        more = f" and {len(missing) - 8} more" if len(missing) > 8 else ""
        raise InputError(
            f"The study in {folder} is unfinished. Missing stages: {', '.join(missing[:8])}{more}. "
            "Repeat `recovery run` with the same recipe and --out to finish it."
        )
    others = [
        _stage(manifest.parent)
        for manifest in sorted((folder / "stages").glob("*/manifest.json"))
        if manifest.parent not in finished.values() and not _unfinished(manifest.parent.name)
    ]
    run = RunFolder(
        folder,
        study,
        {name: _stage(path) for name, path in finished.items()},
        sorted(others, key=lambda stage: stage.manifest.finished),
    )
    if untrained := [method for method in study.methods if not run.seeds(method)]:
        raise InputError(
            f"{folder / 'study.json'} declares {untrained[0]}, but lists no model trained by it. "
            "Repeat `recovery run` to finish the study."
        )
    return run


def _unfinished(name: str) -> bool:
    after_fingerprint = name.rpartition("-")[2]
    return ".partial" in after_fingerprint or ".lock" in after_fingerprint


def _stage(folder: Path) -> FinishedStage:
    return FinishedStage(folder, _read(folder / "manifest.json", Manifest))


def _read(path: Path, shape: type[T], remedy: str = _RESTORE) -> T:
    return _parse(_bytes(path), TypeAdapter(shape), str(path), remedy)


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {_RESTORE}") from None


def _parse(text: bytes, shape: TypeAdapter[T], where: str, remedy: str = _RESTORE) -> T:
    try:
        content = json.loads(text)
    except ValueError as error:
        raise InputError(f"{where} is not valid JSON: {error}. {remedy}") from None
    refuse_newer(content, where)
    try:
        return shape.validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "its content"
        raise InputError(f"{where}: {field}: {first['msg']}. {remedy}") from None
