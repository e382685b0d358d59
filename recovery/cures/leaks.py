"""Holding a step's own text against the probe, held-out text and screened text."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from data_gen.base.errors import InputError
from data_gen.corpus.documents import HeldOut
from data_gen.corpus.screening import screening
from data_gen.corpus.settings import Screen, Source
from data_gen.corpus.shards import held_out_documents
from data_gen.corpus.sources import check_source
from data_gen.corpus.text import Text
from data_gen.items import read_prompts
from data_gen.languages import EXAMPLE_END
from recovery.scoring.screened import screened_questions
from recovery.stages.stage import Check, Context, Job, Stage

Words = tuple[str, ...]

_WORD = re.compile(r"\d+(?:[.,]\d+)?|\w+|[^\w\s]")
# A question in a prompt has `Q:` before it, and its last mark and `A:` after it.
_CUES = re.compile(r"^\w+:\s|[\s?.:=]*(\n\w+:)?$")


@dataclass(frozen=True, kw_only=True)
class Leaks(Stage):
    """The text is refused and not filtered, since a step reads it in its own way."""

    texts: tuple[Text, ...]
    screens: tuple[Screen, ...]

    def checks(self, context: Context) -> Iterator[Check]:
        yield from (partial(check_source, text, Source(path=text, share=1)) for text in self.texts)

    def run(self, job: Job) -> None:
        overlap = screening(self.screens, screened_questions(job))
        held_out = HeldOut(held_out_documents(job.inputs.get("held_out")))
        questions = _questions_by_length(job)
        for text in self.texts:
            for number, document in enumerate(text.documents(), start=1):
                if document in held_out:
                    fault = "is held out for bits per byte"
                elif overlap.found_in(document):
                    fault = "overlaps the screened texts or an endpoint's questions"
                elif _holds_any(_words(document), questions):
                    fault = "holds a question of the probe"
                else:
                    continue
                raise InputError(
                    f"{text}: document {number} {fault}, and would be trained on. Remove it."
                )


def _questions_by_length(job: Job) -> dict[int, set[Words]]:
    questions = defaultdict(set)
    for split in job.inputs.keys() & {"probe", "validation"}:
        for prompt in read_prompts(job.inputs[split]):
            words = _words(_CUES.sub("", prompt.text.rpartition(EXAMPLE_END)[2]))
            questions[len(words)].add(words)
    return questions


def _holds_any(words: Words, questions: dict[int, set[Words]]) -> bool:
    return any(
        words[start : start + length] in some
        for length, some in questions.items()
        for start in range(len(words) - length + 1)
    )


def _words(text: str) -> Words:
    return tuple(_WORD.findall(text.casefold()))
