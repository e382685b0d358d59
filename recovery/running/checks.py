"""Finding bad input before anything is trained or written, and sizing the stages."""

import copy
import importlib.util
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from data_gen.base.errors import InputError, missing_extra
from recovery.arms.settings import MINIATURE_CONTEXT
from recovery.arms.transplant.faults import refuse_faulty
from recovery.compute.devices import device, memory_bytes, on_gpu
from recovery.graphs.graph import Graph
from recovery.inference.engines import check_engine
from recovery.machine.estimates import Estimator, Shape
from recovery.machine.hardware import check_launch
from recovery.models.contents import check_tensors, check_trainable
from recovery.models.context import check_context
from recovery.models.files import CONFIG, read_config
from recovery.models.hub import is_local
from recovery.running.transplants import transplant_folders
from recovery.stages.outputs import Outputs
from recovery.stages.stage import Check, Given, Input, Job, Output, Size, Stage, Value
from recovery.tokens.vocabulary import Vocabulary


def check_stages(graph: Graph, outputs: Outputs, names: Iterable[str]) -> None:
    checker = Checker(graph, outputs)
    for name in names:
        for check in checker.checks(graph.stages[name]):
            check()


@dataclass
class Checker:
    """The stages' `Context`. Only unfinished ones are checked, so a prepared study needs no hub."""

    graph: Graph
    outputs: Outputs
    # `plan` makes do with a hub model's config and tokenizer.
    downloads_weights: bool = True
    _vocabularies: dict[Input, Vocabulary] = field(default_factory=dict)
    _sizes: dict[str, Size] = field(default_factory=dict)
    _passed: set[object] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.compute = self.graph.recipe.compute
        self._tokenizers = self.graph.tokenizers

    def _of(self, stage: Stage) -> Self:
        """A variant's stage meets that variant's tokenizers."""
        context = copy.copy(self)
        context._tokenizers = self.graph.tokenizers_for(stage.name)
        return context

    def checks(self, stage: Stage) -> Iterator[Check]:
        """Those that any stage of its traits needs, and its own."""
        if stage.runs_on_device:
            yield device
            yield partial(self.once, "transplants", self._check_transplants)
        for source in stage.inputs.values():
            if isinstance(source, Given):
                yield partial(self.once, source, partial(self._check_given, source))
        yield from stage.checks(self._of(stage))
        if "engine" in stage.settings:
            yield partial(
                self.once, "engine", partial(check_engine, self.graph.engines.writing, self.compute)
            )
        if stage.runs_on_device and stage.models:
            yield partial(check_launch, stage, self.compute)
            yield self._check_packages
            yield partial(self.once, "trainable", self._check_trainable)
        if stage.teacher and not self.graph.recipe.built_architecture:
            yield partial(self._check_memory, stage, stage.teacher)

    def once(self, key: object, check: Check) -> None:
        if key not in self._passed:
            check()
            self._passed.add(key)

    def pinned(self, value: Value) -> Value:
        return self.outputs.pins.pinned(value)

    def size(self, source: Input) -> Size:
        assert isinstance(source, Output)
        if source.stage not in self._sizes:
            stage = self.graph.stages[source.stage]
            self._sizes[source.stage] = stage.size(self._of(stage))
        return self._sizes[source.stage]

    def path(self, source: Input) -> Path:
        if isinstance(source, Given) and not (self.downloads_weights or is_local(source.name)):
            source = Given(source.name, weights=False)
        return self.outputs.path(source)

    def arm_vocabularies(self) -> dict[str, Vocabulary]:
        return {arm: self.vocabulary(source) for arm, source in self._tokenizers.items()}

    def vocabulary(self, source: Input) -> Vocabulary:
        if source in self._vocabularies:
            return self._vocabularies[source]
        if isinstance(source, Given) or self.outputs.is_finished(source.stage):
            return self._vocabularies.setdefault(source, Vocabulary.load(self.path(source)))
        if stand_in := self.graph.stages[source.stage].stand_in(self):
            return self._vocabularies.setdefault(source, stand_in)
        # The miniature's tokenizers take a second to make, and have no inputs.
        with tempfile.TemporaryDirectory() as name:
            job = Job(source.stage, {}, Path(name), Path(name), self.compute, lambda *_: None)
            self.graph.stages[source.stage].run(job)
            for part in job.out.iterdir():
                self._vocabularies[Output(source.stage, part.name)] = Vocabulary.load(part)
        return self._vocabularies[source]

    def check_context(self, tokens: int, what: str) -> None:
        recipe = self.graph.recipe
        if recipe.built_architecture and tokens > MINIATURE_CONTEXT:
            raise InputError(
                f"{what} takes {tokens:,} tokens; the miniature has {MINIATURE_CONTEXT}"
            )
        for model in recipe.given_models:
            check_context(self.path(Given(model, weights=True)), tokens, what)

    def _check_given(self, given: Given) -> None:
        self.vocabulary(given)
        if given.weights and (self.downloads_weights or is_local(given.name)):
            check_tensors(self.path(given))

    def _check_transplants(self) -> None:
        for folder in transplant_folders(self.graph, self.outputs):
            refuse_faulty(folder)

    def _check_trainable(self) -> None:
        for model in self.graph.recipe.given_models:
            check_trainable(self.path(Given(model, weights=True)), model)

    def _check_memory(self, stage: Stage, teacher: Input) -> None:
        """A plan may be made on another machine than the run, unless it sees a GPU."""
        recipe = self.graph.recipe
        if not (self.downloads_weights or on_gpu()):
            return
        own = Given(recipe.shaping_model, weights=True)
        student, other = (
            Shape.of(read_config(self.path(one) / CONFIG))
            for one in (own, teacher if isinstance(teacher, Given) else own)
        )
        weights, taught = Estimator(student, self.compute).least_bytes(stage, other)
        if weights + taught > (room := memory_bytes()):
            raise InputError(
                f"{stage.name}: the teacher does not fit in memory. It takes {taught / 1e9:.1f} GB "
                f"beside at least {weights / 1e9:.1f} GB for training, and this device has "
                f"{room / 1e9:.1f} GB. Set compute.precision=bf16, use LoRA or more GPUs, or take "
                "a method without a teacher."
            )

    def _check_packages(self) -> None:
        for tracker in self.compute.trackers:
            if importlib.util.find_spec(tracker) is None:
                raise InputError(f"compute.trackers needs a package: pip install {tracker}")
        if self.compute.kernels == "liger" and not on_gpu():
            raise InputError("compute.kernels: liger needs a GPU")
        if self.compute.kernels == "liger" and importlib.util.find_spec("liger_kernel") is None:
            raise missing_extra("compute.kernels is liger, but Liger is not installed", "liger")
