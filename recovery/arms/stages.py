"""The stages that build the arms. Each imports torch only once it runs."""

import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from data_gen.base.files import read_json, write_lines
from data_gen.corpus.documents import HeldOut
from data_gen.corpus.ids import tokenize_corpus
from data_gen.corpus.mixture import build_corpus
from data_gen.corpus.settings import Screen, Source
from data_gen.corpus.shards import held_out_documents, read_steps
from data_gen.corpus.sources import check_enough, check_screen, check_source
from data_gen.corpus.text import text_documents
from data_gen.generated_text import generated_documents
from data_gen.problems import ProblemSettings
from evals.run_folder.schema import TrainingFacts, write_checked
from recovery.arms.extension.extend import check_extendable, write_extension
from recovery.arms.extension.settings import Extension
from recovery.arms.miniature_tokenizers import train_tokenizers
from recovery.arms.settings import Miniature, Pretraining
from recovery.arms.transplant import inputs
from recovery.arms.transplant.faults import check_for_study
from recovery.arms.transplant.settings import TransplantSettings
from recovery.compute import ranks
from recovery.scoring.screened import screened_questions
from recovery.stages.stage import Check, Context, Given, Job, Size, Stage
from recovery.tokens.turn_tokens import with_chat_of
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.run import WORK, checkpoint_steps
from recovery.training.settings import Lora, Precision


@dataclass(frozen=True, kw_only=True)
class MiniatureTokenizers(Stage):
    miniature: Miniature
    problems: ProblemSettings

    def run(self, job: Job) -> None:
        train_tokenizers(self.miniature, self.problems, job.out)


@dataclass(frozen=True, kw_only=True)
class MiniatureBase(Stage):
    miniature: Miniature
    problems: ProblemSettings
    seed: int

    work, models, saves_fp32 = "miniature", 1, True

    def size(self, context: Context) -> Size:
        return Size(self.miniature.steps, self.miniature.tokens)

    def run(self, job: Job) -> None:
        from recovery.arms.miniature_base import train_base

        plan, vocabulary = self.miniature, Vocabulary.load(job.inputs["tokenizer"])
        train_base(plan, self.problems, vocabulary, self.seed, job.out / "model", job.progress)
        facts = {"steps": plan.steps, "tokens": plan.tokens, "learning_rate": plan.learning_rate}
        write_checked(job.out / "training.json", TrainingFacts, facts)


@dataclass(frozen=True, kw_only=True)
class Corpus(Stage):
    sources: Mapping[str, Source]
    screens: tuple[Screen, ...]
    steps: int
    step_tokens: int
    held_out_bytes: int
    seed: int
    # Only where a source is generated.
    problems: ProblemSettings | None

    @property
    def text_tokens(self) -> int:
        return self.steps * self.step_tokens

    def size(self, context: Context) -> Size:
        return Size(self.steps, self.text_tokens)

    def checks(self, context: Context) -> Iterator[Check]:
        yield from (partial(self._check_source, context, name) for name in self.sources)
        yield partial(self._check_screens, context)

    def _check_screens(self, context: Context) -> None:
        for screen in self.screens:
            check_screen(context.pinned(screen))

    def _check_source(self, context: Context, name: str) -> None:
        if documents := self._generated(name):
            next(documents)
        else:
            check_source(name, context.pinned(self.sources[name]))
            check_enough(name, self.sources[name], self._tokens_of(name))

    def _generated(self, name: str) -> Iterator[str] | None:
        source = self.sources[name]
        if self.problems and source.generated and not source.path:
            return generated_documents(source.generated, self.problems)
        return None

    def _tokens_of(self, name: str) -> float:
        share = self.sources[name].share / sum(source.share for source in self.sources.values())
        return share * self.text_tokens

    def run(self, job: Job) -> None:
        vocabulary, sources = Vocabulary.load(job.inputs["tokenizer"]), dict(self.sources)
        # What the arms have read of each source, where this corpus follows theirs.
        earlier = read_json(job.inputs["earlier"])["sources"] if "earlier" in job.inputs else {}
        for index, (name, source) in enumerate(self.sources.items()):
            if documents := self._generated(name):
                path = job.out / WORK / f"{index}.jsonl"
                # Twice what is needed, since some is held out, and some repeats that.
                tokens = 2 * (self._tokens_of(name) + self.step_tokens + self.held_out_bytes)
                if name in earlier:
                    # The earlier corpus drew from another file, so all of that one is passed over.
                    spent = earlier.pop(name)["tokens"] + 2 * self.step_tokens + self.held_out_bytes
                    deque(_taken(documents, vocabulary, 2 * spent), maxlen=0)
                write_lines(
                    path, ({"text": text} for text in _taken(documents, vocabulary, tokens))
                )
                sources[name] = source.model_copy(update={"path": str(path)})
        build_corpus(
            sources,
            vocabulary.backend,
            steps=self.steps,
            step_tokens=self.step_tokens,
            held_out_bytes=self.held_out_bytes,
            seed=self.seed,
            screens=self.screens,
            questions=screened_questions(job),
            documents_read={name: source["documents"] for name, source in earlier.items()},
            held_out_elsewhere=held_out_documents(job.inputs.get("held_out")),
            out=job.out,
            progress=_adding_up(job, self.text_tokens),
        )


@dataclass(frozen=True, kw_only=True)
class Tokenize(Stage):
    base_tokens: int

    @property
    def text_tokens(self) -> int:
        return self.base_tokens

    def run(self, job: Job) -> None:
        vocabulary = Vocabulary.load(job.inputs["tokenizer"])
        tokenize_corpus(
            job.inputs["corpus"],
            vocabulary.backend,
            bos_id=vocabulary.bos_id,
            eos_id=vocabulary.eos_id,
            out=job.out,
            progress=_adding_up(job, self.base_tokens),
        )


@dataclass(frozen=True, kw_only=True)
class Extend(Stage):
    tokens: int
    prune: int
    text: Source | None

    def checks(self, context: Context) -> Iterator[Check]:
        yield lambda: check_extendable(self.stand_in(context), self.prune)
        if self.text:
            yield partial(check_source, "extension.text", self.text)

    def stand_in(self, context: Context) -> Vocabulary:
        return context.vocabulary(self.inputs["tokenizer"])

    def run(self, job: Job) -> None:
        source = Vocabulary.load(job.inputs["tokenizer"])
        plan = Extension(tokens=self.tokens, prune=self.prune)
        write_extension(source, _training_text(job, self.text), plan, job.out / "tokenizer")


@dataclass(frozen=True, kw_only=True)
class ChatTokenizer(Stage):
    """The subject's tokenizer with the base's chat, by which its schedules are counted."""

    def stand_in(self, context: Context) -> Vocabulary:
        return with_chat_of(*(context.vocabulary(self.inputs[key]) for key in ("own", "new")))

    def run(self, job: Job) -> None:
        own, new = (Vocabulary.load(job.inputs[key]) for key in ("own", "new"))
        with_chat_of(own, new).save(job.out / "tokenizer")


@dataclass(frozen=True, kw_only=True)
class Transplant(Stage):
    choices: Mapping[str, Any]
    text: Source | None = None

    models = 1

    def checks(self, context: Context) -> Iterator[Check]:
        if isinstance(model := self.inputs["model"], Given):
            yield lambda: inputs.check_family(context.path(model), model.name)
            vocabularies = model, self.inputs["tokenizer"]
            yield lambda: check_for_study(*map(context.vocabulary, vocabularies))
        if self.choices["method"] == "focus":
            yield inputs.check_focus_installed
        if self.text:
            yield partial(inputs.check_text, self.text)
        if donor := self.inputs.get("donor"):
            new = self.inputs["tokenizer"]
            yield lambda: inputs.check_donor(context.path(donor), context.vocabulary(new))

    def run(self, job: Job) -> None:
        from recovery.arms.transplant.swap import swap

        donor = {"donor": str(job.inputs["donor"])} if "donor" in job.inputs else {}
        plan = TransplantSettings.model_validate({**self.choices, **donor})
        # A killed attempt may have left a draft, so each one works in a folder of its own.
        draft = Path(tempfile.mkdtemp(dir=job.out / WORK)) / "model"
        swap(
            job.inputs["model"],
            job.inputs["tokenizer"],
            draft,
            plan,
            _training_text(job, self.text),
        )
        shutil.rmtree(job.out / "model", ignore_errors=True)
        draft.rename(job.out / "model")


def _training_text(job: Job, text: Source | None) -> Iterator[str]:
    """Never a held-out document, which would flatter the subject's bits per byte."""
    if text is None:
        yield from (piece.text for step in read_steps(job.inputs["corpus"]) for piece in step)
        return
    held_out = HeldOut(held_out_documents(job.inputs.get("held_out")))
    yield from (one for one in text_documents(str(text.path), job.name) if one not in held_out)


@dataclass(frozen=True, kw_only=True)
class Pretrain(Stage):
    pretraining: Pretraining
    seed: int
    precision: Precision
    checkpoints: int = 0

    work, spreads = "pretrain", True

    @property
    def models(self) -> int:
        return 1 + self.checkpoints

    @property
    def adapter(self) -> Lora | None:
        return self.pretraining.lora

    def size(self, context: Context) -> Size:
        return context.size(self.inputs["corpus"])

    def checks(self, context: Context) -> Iterator[Check]:
        length = self.pretraining.sequence_length
        yield partial(context.check_context, length, "pretraining.sequence_length")

    def run(self, job: Job) -> None:
        from recovery.arms.pretraining import pretrain_arm

        kept = checkpoint_steps(self.pretraining.steps, self.checkpoints)
        run = job.training_run(
            optimiser=self.pretraining,
            lora=self.adapter,
            checkpoint_steps=kept,
            learning_rate=self.pretraining.learning_rate,
            seed=self.seed,
            precision=self.precision,
            resume_points=1 if job.compute.keep_weights == "needed" else 2,
        )
        facts = pretrain_arm(run, job.inputs["ids"], self.pretraining.sequence_length)
        if ranks.is_main():
            facts["base_tokens"] = read_json(job.inputs["corpus"])["tokens"]
            if kept:
                facts["checkpoint_steps"] = kept
            write_checked(job.out / "training.json", TrainingFacts, facts)


def _adding_up(job: Job, total: int) -> Callable[[int], None]:
    """Turns tokens just added into the job's progress."""
    done = 0

    def add(tokens: int) -> None:
        nonlocal done
        done += tokens
        job.progress(done, total)

    return add


def _taken(documents: Iterator[str], vocabulary: Vocabulary, tokens: float) -> Iterator[str]:
    """The next documents, until they have so many tokens."""
    while tokens > 0:
        yield (text := next(documents))
        tokens -= len(vocabulary.encode(text))
