"""Finding bad input before anything is trained or written."""

import importlib.util
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from data_gen.corpus.settings import Source
from data_gen.corpus.sources import check_enough, check_screen, check_source
from data_gen.errors import InputError, missing_extra
from data_gen.examples import training_examples
from data_gen.generated_text import generated_documents
from data_gen.gsm8k import gsm8k_questions
from data_gen.items import probe_prompts
from data_gen.own.reading import read_problems
from data_gen.own.screening import screen_problems
from evals.arms import ARMS
from recovery.arms.miniature_tokenizers import train_tokenizers
from recovery.arms.settings import MINIATURE_CONTEXT
from recovery.arms.transplant.inputs import check_donor, check_focus_installed, check_text
from recovery.compute.devices import device, on_gpu
from recovery.inference.engines import check_engine
from recovery.model_folders.context import check_context
from recovery.model_folders.hub import is_local
from recovery.posttrain.schedule import Cost, Rollouts, check_one_step
from recovery.study import preparing, running_models
from recovery.study.graph import Study
from recovery.study.hardware import check_launch
from recovery.study.outputs import Outputs
from recovery.study.stage import Given, Input, Output, Stage
from recovery.tokens.answers import encode_together
from recovery.tokens.vocabulary import Vocabulary

_PROMPTS_ENCODED = 300
# On the high side, so that the examples looked at cover the schedule.
_CHARACTERS_A_TOKEN = 5


def check_study(study: Study, outputs: Outputs, names: Iterable[str]) -> None:
    checker = Checker(study, outputs)
    for name in names:
        for check in checker.checks(study.stages[name]):
            check()


@dataclass
class Checker:
    """Only unfinished stages are checked, so a prepared study needs no network."""

    study: Study
    outputs: Outputs
    # `plan` makes do with a hub model's config and tokenizer.
    downloads_weights: bool = True
    vocabularies: dict[Input, Vocabulary] = field(default_factory=dict)

    def checks(self, stage: Stage) -> Iterator[Callable[[], object]]:
        """Each on its own, so that `plan` can go on after one that fails."""
        if stage.runs_on_device:
            yield device
        for source in stage.inputs.values():
            if isinstance(source, Given):
                yield partial(self.vocabulary, source)
        if stage.work is preparing.corpus:
            sources = stage.settings["sources"]
            tokens = stage.settings["steps"] * stage.settings["step_tokens"]
            for name, text in sources.items():
                share = text.share / sum(source.share for source in sources.values())
                yield partial(self._check_source, name, text, share * tokens)
            if screen := stage.settings["screen"]:
                yield lambda: check_screen(self.outputs.pins.pinned(screen))
        if stage.work is preparing.transplant:
            yield partial(self._check_transplant, stage)
        if stage.kind == "pretrain" or "held_out" in stage.inputs:
            length = self.study.recipe.pretraining.sequence_length
            yield partial(self._check_context, length, "pretraining.sequence_length")
        if stage.work is preparing.prompts:
            # Drawing them all is what shows that the operand range holds enough problems.
            yield lambda: deque(probe_prompts(**stage.settings), maxlen=0)
            yield partial(self._check_encoding, stage)
        if stage.work is preparing.questions:
            yield partial(self._check_questions, stage)
        if "engine" in stage.settings:
            yield lambda: self._engine_is_ready
        if stage.work is preparing.schedule:
            yield partial(self._check_budget, stage)
            yield lambda: self._problems_are_screened
        if stage.work is running_models.groups:
            yield partial(self.costs, stage, 1)
        if stage.kind in ("pretrain", "posttrain"):
            yield partial(check_launch, stage, self.study.recipe.compute)
            yield self._check_packages

    def path(self, source: Input) -> Path:
        if isinstance(source, Given) and not (self.downloads_weights or is_local(source.name)):
            source = Given(source.name, weights=False)
        return self.outputs.path(source)

    def vocabulary(self, source: Input) -> Vocabulary:
        if source not in self.vocabularies:
            if isinstance(source, Given) or self.outputs.is_finished(source.stage):
                self.vocabularies[source] = Vocabulary.load(self.path(source))
            else:
                self._train_miniature_tokenizers(source.stage)
        return self.vocabularies[source]

    def costs(self, schedule: Stage, examples: int) -> dict[str, Cost]:
        """What the first examples of a schedule can cost each arm."""
        sample = list(islice(training_examples(**schedule.settings["examples"]), examples))
        rollouts = schedule.settings["rollouts"] and Rollouts(**schedule.settings["rollouts"])
        return {
            a: Cost(rollouts).plus(sample, self.vocabulary(self.study.tokenizers[a])) for a in ARMS
        }

    def _train_miniature_tokenizers(self, name: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            settings = self.study.stages[name].settings
            train_tokenizers(settings["miniature"], settings["problems"], Path(folder))
            for part in Path(folder).iterdir():
                self.vocabularies[Output(name, part.name)] = Vocabulary.load(part)

    def _check_source(self, name: str, source: Source, tokens: float) -> None:
        if source.generated and not source.path:
            next(generated_documents(source.generated, self.study.recipe.problems))
        else:
            check_source(name, self.outputs.pins.pinned(source))
            check_enough(name, source, tokens)

    def _check_transplant(self, stage: Stage) -> None:
        if stage.settings["choices"]["method"] == "focus":
            check_focus_installed()
        if "text" in stage.settings:
            check_text(stage.settings["text"])
        if donor := stage.inputs.get("donor"):
            check_donor(self.path(donor), self.vocabulary(stage.inputs["tokenizer"]))

    def _check_encoding(self, stage: Stage) -> None:
        vocabularies = [self.vocabulary(source) for source in self.study.tokenizers.values()]
        longest = 0
        for prompt in islice(probe_prompts(**stage.settings), _PROMPTS_ENCODED):
            for vocabulary in vocabularies:
                vocabulary.check_writes(prompt.text + prompt.candidates[0])
                ids, _ = encode_together(vocabulary, prompt.text, prompt.candidates)
                longest = max(longest, len(ids) + stage.settings["probe"].completion_bytes)
        self._check_context(longest, "a probe prompt with its completion")
        if file := self.study.recipe.problems.file:
            # The sample above may miss it.
            problem = max(read_problems(file), key=lambda problem: len(problem.question))
            tokens = max(len(vocabulary.encode(problem.prompt)) for vocabulary in vocabularies)
            self._check_context(tokens, f"{file}, {problem.place}: the question")

    def _check_questions(self, stage: Stage) -> None:
        questions = gsm8k_questions(**self.outputs.pins.pinned(stage.settings))
        assert self.study.recipe.gsm8k is not None
        for source in self.study.tokenizers.values():
            encoded = self.vocabulary(source).encode_batch(one.prompt for one in questions)
            longest = max(map(len, encoded)) + self.study.recipe.gsm8k.completion_bytes
            self._check_context(longest, "a GSM8K prompt with gsm8k.completion_bytes")

    @cached_property
    def _engine_is_ready(self) -> bool:
        check_engine(self.study.engine, self.study.recipe.compute)
        return True

    @cached_property
    def _problems_are_screened(self) -> bool:
        file, screen = self.study.recipe.problems.file, self.study.recipe.screen
        if file and screen:
            screen_problems(file, self.outputs.pins.pinned(screen), patient=False)
        return True

    def _check_budget(self, stage: Stage) -> None:
        costs = self.costs(stage, stage.settings["problems_per_step"])
        check_one_step(costs, stage.settings["method"], stage.settings["budget_tokens"])
        self._check_context(max(cost.longest_row for cost in costs.values()), "a training example")
        if self.study.recipe.problems.file:
            self._check_longest_example(stage)

    def _check_longest_example(self, stage: Stage) -> None:
        """The user's problems vary widely. Tokenizing all that a budget buys would take minutes."""
        examples = training_examples(**stage.settings["examples"])
        longest = next(examples)
        room = _CHARACTERS_A_TOKEN * stage.settings["budget_tokens"] - len(longest.prompt)
        while room > 0:
            example = next(examples)
            longest = max(longest, example, key=lambda one: len(one.prompt + one.completion))
            room -= len(example.prompt)
        costs = [Cost(None).plus([longest], self.vocabulary(stage.inputs[arm])) for arm in ARMS]
        self._check_context(max(cost.longest_row for cost in costs), "the longest training example")

    def _check_packages(self) -> None:
        compute = self.study.recipe.compute
        for tracker in compute.trackers:
            if importlib.util.find_spec(tracker) is None:
                raise InputError(f"compute.trackers needs a package: pip install {tracker}")
        if compute.kernels == "liger" and not on_gpu():
            raise InputError("compute.kernels: liger needs a GPU")
        if compute.kernels == "liger" and importlib.util.find_spec("liger_kernel") is None:
            raise missing_extra("compute.kernels is liger, but Liger is not installed", "liger")

    def _check_context(self, tokens: int, what: str) -> None:
        recipe = self.study.recipe
        if recipe.miniature and tokens > MINIATURE_CONTEXT:
            raise InputError(
                f"{what} takes {tokens:,} tokens; the miniature has {MINIATURE_CONTEXT}"
            )
        for model in filter(None, (recipe.base, *recipe.checkpoints.values())):
            check_context(self.path(Given(model, weights=True)), tokens, what)
