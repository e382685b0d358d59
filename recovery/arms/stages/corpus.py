"""The stages that gather the pretraining text, and turn it into each arm's ids."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from data_gen.base.files import read_json, write_lines
from data_gen.corpus.ids import tokenize_corpus
from data_gen.corpus.mixture import build_corpus
from data_gen.corpus.settings import Screen, Source
from data_gen.corpus.shards import held_out_documents
from data_gen.corpus.sources import check_enough, check_screen, check_source
from data_gen.generated_text import generated_documents
from data_gen.problems import ProblemSettings
from recovery.scoring.screened import screened_questions
from recovery.stages.stage import Check, Context, Job, Size, Stage
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.run import WORK


@dataclass(frozen=True, kw_only=True)
class Corpus(Stage):
    """It mixes the sources into the text of each update, and holds some of each source out.

    Text is measured with its input `tokenizer`. With the input `earlier`, it goes on where that
    corpus stopped.
    """

    sources: Mapping[str, Source]
    screens: tuple[Screen, ...]
    steps: int
    step_tokens: int
    held_out_bytes: int
    seed: int
    # This is None unless a source is generated.
    problems: ProblemSettings | None

    @property
    def text_tokens(self) -> int:
        return self.steps * self.step_tokens

    def size(self, context: Context) -> Size:
        return Size(self.steps, self.text_tokens)

    def checks(self, context: Context) -> Iterator[Check]:
        yield from (partial(self._check_source, context, name) for name in self.sources)
        yield partial(self._check_screens, context)

    def run(self, job: Job) -> None:
        vocabulary = Vocabulary.load(job.inputs["tokenizer"])
        earlier = read_json(job.inputs["earlier"])["sources"] if "earlier" in job.inputs else {}
        sources = dict(self.sources)
        documents_read = {name: source["documents"] for name, source in earlier.items()}
        for index, (name, source) in enumerate(self.sources.items()):
            if (documents := self._generated(name)) is None:
                continue
            if name in earlier:
                # The earlier corpus drew from a file of its own, so all of that one is passed over.
                del documents_read[name]
                spent = earlier[name]["tokens"] + 2 * self.step_tokens + self.held_out_bytes
                for _ in _taken(documents, vocabulary, 2 * spent):
                    pass
            # Twice the need is written, since some is held out, and some repeats that.
            needed = self._tokens_of(name) + self.step_tokens + self.held_out_bytes
            texts = _taken(documents, vocabulary, 2 * needed)
            path = job.out / WORK / f"{index}.jsonl"
            write_lines(path, ({"text": text} for text in texts))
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
            documents_read=documents_read,
            held_out_elsewhere=held_out_documents(job.inputs.get("held_out")),
            out=job.out,
            progress=_running_total(job, self.text_tokens),
        )

    def _check_screens(self, context: Context) -> None:
        for screen in self.screens:
            check_screen(context.pinned(screen))

    def _check_source(self, context: Context, name: str) -> None:
        if documents := self._generated(name):
            next(documents)
        else:
            check_source(name, context.pinned(self.sources[name]))
            check_enough(name, self.sources[name], self._tokens_of(name), self.held_out_bytes)

    def _generated(self, name: str) -> Iterator[str] | None:
        source = self.sources[name]
        if self.problems and source.generated and not source.path:
            return generated_documents(source.generated, self.problems)
        return None

    def _tokens_of(self, name: str) -> float:
        share = self.sources[name].share / sum(source.share for source in self.sources.values())
        return share * self.text_tokens


@dataclass(frozen=True, kw_only=True)
class Tokenize(Stage):
    """It encodes its input `corpus` with its input `tokenizer`."""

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
            progress=_running_total(job, self.base_tokens),
        )


def _running_total(job: Job, total: int) -> Callable[[int], None]:
    """Return a function that adds tokens to the job's progress."""
    done = 0

    def add(tokens: int) -> None:
        nonlocal done
        done += tokens
        job.progress(done, total)

    return add


def _taken(documents: Iterator[str], vocabulary: Vocabulary, tokens: float) -> Iterator[str]:
    """Yield the next documents, until they have so many tokens."""
    while tokens > 0:
        text = next(documents)
        yield text
        tokens -= len(vocabulary.encode(text))
