"""Holding a method's own text against the probe, held-out text and screened text."""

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

_WORD = re.compile(r"\d+(?:[.,]\d+)?|\w+|[^\w\s]")
# What stands round a question in a prompt: `Q:` before it, and its last mark and `A:` after it.
_CUES = re.compile(r"^\w+:\s|[\s?.:=]*(\n\w+:)?$")


@dataclass(frozen=True, kw_only=True)
class Leaks(Stage):
    """The text is refused and not filtered, since a method reads it in its own way."""

    texts: tuple[Text, ...]
    screens: tuple[Screen, ...]

    def checks(self, context: Context) -> Iterator[Check]:
        yield from (partial(check_source, text, Source(path=text, share=1)) for text in self.texts)

    def run(self, job: Job) -> None:
        overlap = screening(self.screens, screened_questions(job))
        held_out = HeldOut(held_out_documents(job.inputs.get("held_out")))
        # By their number of words.
        questions = defaultdict(set)
        for path in (job.inputs[key] for key in job.inputs if key in ("probe", "validation")):
            for prompt in read_prompts(path):
                words = _words(_CUES.sub("", prompt.text.rpartition(EXAMPLE_END)[2]))
                questions[len(words)].add(words)
        for text in self.texts:
            for number, document in enumerate(text.documents(), start=1):
                words = _words(document)
                runs = (words[at : at + n] for n in questions for at in range(len(words) - n + 1))
                faults = {
                    "is held out for bits per byte": document in held_out,
                    "overlaps the screened texts or an endpoint's questions": overlap.found_in(
                        document
                    ),
                    "holds a question of the probe": any(
                        run in questions[len(run)] for run in runs
                    ),
                }
                if fault := next((fault for fault, holds in faults.items() if holds), None):
                    raise InputError(
                        f"{text}: document {number} {fault}, and would be trained on. Remove it."
                    )


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.casefold()))
