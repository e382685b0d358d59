"""Replay: the original's own replies, which keep a chat model chatting while it reads text."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from data_gen.base.errors import InputError
from data_gen.base.files import read_json, write_json
from data_gen.corpus.shards import held_out_documents
from data_gen.passages import Passage, Reading
from data_gen.sentences import sentences
from evals.replies import language_of, loops
from evals.run_folder.schema import REPLAY, Replay, ReplayedLanguage
from recovery.cures.schedule import passage_rows
from recovery.scoring.replies import load_writer
from recovery.scoring.screened import screened_questions
from recovery.stages.stage import Check, Context, Job, Size, Stage
from recovery.tokens.conversations import chat_of, render_prompt
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.settings import Precision

if TYPE_CHECKING:
    from recovery.inference.transformers_model import TransformersModel

_CONVERSATIONS = "conversations.json"
# Writing a reply costs about as much as training on it, so each is trained on twice.
_PASSES = 2
# The original is asked no more in a language once fewer of its replies are any good.
_LEAST_KEPT = 1 / 8
_FEWEST_ASKED, _TOKENS_A_CONVERSATION = 8, 100


@dataclass(frozen=True, kw_only=True)
class ReplayWriting(Stage):
    """Its input `model` replies to sentences of each language's training text.

    A reply is kept if it is in the sentence's language, stops and does not loop.
    """

    reading: Reading
    share: float
    budget_tokens: int
    most_characters: int
    precision: Precision

    version = 2
    work = "probe"

    @property
    def _tokens(self) -> int:
        return max(1, round(self.share * self.budget_tokens / _PASSES))

    def size(self, context: Context) -> Size:
        return Size(tokens=2 * self._tokens)

    def checks(self, context: Context) -> Iterator[Check]:
        for vocabulary in context.arm_vocabularies().values():
            yield partial(chat_of, vocabulary)

    def run(self, job: Job) -> None:
        reading = self.reading.model_copy(update={"questions": screened_questions(job)})
        streams = reading.by_source(held_out_documents(job.inputs["held_out"]))
        writer = _Writer(load_writer(job, self.precision), Vocabulary.load(job.inputs["subject"]))
        wanted, kept, languages = self._tokens / len(streams), [], {}
        for done, (name, passages) in enumerate(streams.items()):
            prompts = _prompts(passages)
            found = languages[name] = ReplayedLanguage(written=0, kept=0, tokens=0)
            while found.tokens < wanted and found.kept >= _LEAST_KEPT * found.written:
                job.progress(round(done * wanted + found.tokens), self._tokens)
                count = round((wanted - found.tokens) / _TOKENS_A_CONVERSATION)
                if not (asked := list(islice(prompts, writer.lot(count)))):
                    break
                found.written += len(asked)
                for conversation, tokens in writer.good_replies(asked, self.most_characters):
                    if found.tokens < wanted:
                        kept.append(conversation)
                        found.kept += 1
                        found.tokens += tokens
        supplied = min(1, sum(one.tokens for one in languages.values()) / self._tokens)
        replay = Replay(
            share=self.share * supplied, languages=languages, teacher_tokens=writer.tokens
        )
        write_json(job.out / REPLAY, replay.model_dump())
        write_json(job.out / _CONVERSATIONS, list(map(vars, kept)))


@dataclass
class _Writer:
    original: "TransformersModel"
    subject: Vocabulary
    # The original has read and written so many.
    tokens: int = 0

    def lot(self, count: int) -> int:
        """Return how many prompts to ask at once, where about `count` replies are missing."""
        from recovery.inference.replies import AT_ONCE

        return min(AT_ONCE, max(_FEWEST_ASKED, count))

    def good_replies(
        self, prompts: list[tuple[str, str | None]], most_characters: int
    ) -> Iterator[tuple[Passage, int]]:
        """Yield each conversation that is worth keeping, with its tokens in the subject."""
        from recovery.inference.replies import write

        vocabulary = self.original.vocabulary
        # Text that spells a special token cannot be asked.
        specials = vocabulary.special_tokens.values()
        prompts = [one for one in prompts if not any(name in one[0] for name in specials)]
        asked = [vocabulary.encode_rendered(render_prompt(vocabulary, [t])) for t, _ in prompts]
        written = write(self.original, asked, most_characters, gives_up=loops) if asked else []
        self.tokens += sum(map(len, asked)) + sum(len(one.ids) for one in written)
        for (prompt, code), reply in zip(prompts, written, strict=True):
            text = reply.text.strip()
            if not (reply.stops and code and language_of(text) == code) or loops(text):
                continue
            turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": text}]
            conversation = Passage(f"{prompt}\n{text}", messages=turns)
            try:
                yield conversation, _tokens_of(conversation, self.subject)
            except InputError:
                continue  # The subject's template cannot write this reply.


def _prompts(passages: Iterable[Passage]) -> Iterator[tuple[str, str | None]]:
    """Yield a new sentence of each passage, with the code of the passage's language."""
    seen: set[str] = set()
    for number, passage in enumerate(passages):
        if not (found := sentences(passage.text)):
            continue
        # A passage may begin and end within a sentence.
        sentence = random.Random(number).choice(found[1:-1] or found)
        if sentence not in seen:
            seen.add(sentence)
            yield sentence, language_of(passage.text)


def with_replay(
    passages: Iterator[Passage], folder: Path, vocabulary: Vocabulary, seed: int
) -> Iterator[Passage]:
    """Mix the conversations of a `ReplayWriting` into the passages, by their share of tokens."""
    share, rng = Replay(**read_json(folder / REPLAY)).share, random.Random(seed)
    conversations = [Passage(**one) for one in read_json(folder / _CONVERSATIONS)]
    waiting: list[Passage] = []
    replayed, total = 0, 0
    for passage in passages:
        yield passage
        total += _tokens_of(passage, vocabulary)
        while replayed < share * total:
            waiting = waiting or rng.sample(conversations, len(conversations))
            yield (conversation := waiting.pop())
            tokens = _tokens_of(conversation, vocabulary)
            replayed, total = replayed + tokens, total + tokens


def _tokens_of(passage: Passage, vocabulary: Vocabulary) -> int:
    return sum(len(row.ids) for row in passage_rows(passage, vocabulary))
