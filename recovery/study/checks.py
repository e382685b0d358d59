"""Finding bad input before anything is trained or written."""

import importlib.util
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from data_gen.corpus.sources import check_screen, check_source
from data_gen.errors import InputError
from data_gen.examples import training_examples
from data_gen.generated_text import generated_documents
from data_gen.items import probe_prompts
from recovery.arms.answers import encode_together
from recovery.arms.context import check_context
from recovery.arms.miniature_tokenizers import train_tokenizers
from recovery.arms.settings import MINIATURE_CONTEXT
from recovery.arms.vocabulary import Vocabulary
from recovery.posttrain.schedule import Cost, Rollouts, check_one_step
from recovery.recipe.schema import ARMS
from recovery.study import preparing
from recovery.study.graph import Study
from recovery.study.outputs import Outputs
from recovery.study.stage import Given, Input, Output, Stage

_PROMPTS_ENCODED = 300


def check_study(study: Study, outputs: Outputs, names: Iterable[str]) -> None:
    checker = Checker(study, outputs)
    for name in names:
        checker.check(study.stages[name])


@dataclass
class Checker:
    """Only unfinished stages are checked, so a prepared study needs no network."""

    study: Study
    outputs: Outputs
    vocabularies: dict[Input, Vocabulary] = field(default_factory=dict)

    def check(self, stage: Stage) -> None:
        for source in stage.inputs.values():
            if isinstance(source, Given):
                self.vocabulary(source)
        if stage.work is preparing.corpus:
            self._check_corpus(stage)
        elif stage.work is preparing.prompts:
            self._check_prompts(stage)
        elif stage.work is preparing.schedule:
            settings = stage.settings
            costs = self.costs(stage, settings["problems_per_step"])
            check_one_step(costs, settings["method"], settings["budget_tokens"])
            self._check_context(max(c.longest_row for c in costs.values()), "a training example")
        elif stage.kind in ("pretrain", "posttrain"):
            for tracker in self.study.recipe.compute.trackers:
                if importlib.util.find_spec(tracker) is None:
                    raise InputError(f"compute.trackers needs a package: pip install {tracker}")

    def vocabulary(self, source: Input) -> Vocabulary:
        if source not in self.vocabularies:
            if isinstance(source, Given) or self.outputs.is_finished(source.stage):
                self.vocabularies[source] = Vocabulary.load(self.outputs.path(source))
            else:
                self._train_miniature_tokenizers(source.stage)
        return self.vocabularies[source]

    def costs(self, schedule: Stage, examples: int) -> dict[str, Cost]:
        """What the first examples of a schedule can cost each arm."""
        sample = list(islice(training_examples(**schedule.settings["examples"]), examples))
        rollouts = schedule.settings["rollouts"] and Rollouts(**schedule.settings["rollouts"])
        return {a: Cost(rollouts).plus(sample, self.vocabulary(schedule.inputs[a])) for a in ARMS}

    def _train_miniature_tokenizers(self, name: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            settings = self.study.stages[name].settings
            train_tokenizers(settings["miniature"], settings["problems"], Path(folder))
            for part in Path(folder).iterdir():
                self.vocabularies[Output(name, part.name)] = Vocabulary.load(part)

    def _check_corpus(self, stage: Stage) -> None:
        settings = self.outputs.pins.pinned(stage.settings)
        for name, source in settings["sources"].items():
            if source.generated and not source.path:
                next(generated_documents(source.generated, settings["problems"]))
            else:
                check_source(name, source)
        if settings["screen"]:
            check_screen(settings["screen"])
        length = self.study.recipe.pretraining.sequence_length
        self._check_context(length, "pretraining.sequence_length")

    def _check_prompts(self, stage: Stage) -> None:
        vocabularies = [self.vocabulary(source) for source in self.study.tokenizers.values()]
        longest = 0
        # Drawing them all is what shows that the operand range holds enough problems.
        for number, prompt in enumerate(probe_prompts(**stage.settings)):
            for vocabulary in vocabularies if number < _PROMPTS_ENCODED else ():
                vocabulary.check_writes(prompt.text + prompt.candidates[0])
                ids, _ = encode_together(vocabulary, prompt.text, prompt.candidates)
                longest = max(longest, len(ids) + stage.settings["probe"].completion_bytes)
        self._check_context(longest, "a probe prompt with its completion")

    def _check_context(self, tokens: int, what: str) -> None:
        recipe = self.study.recipe
        if recipe.miniature and tokens > MINIATURE_CONTEXT:
            raise InputError(
                f"{what} takes {tokens:,} tokens; the miniature has {MINIATURE_CONTEXT}"
            )
        for model in filter(None, (recipe.base, *recipe.checkpoints.values())):
            check_context(self.outputs.path(Given(model, weights=True)), tokens, what)
