"""GSM8K (Cobbe et al., 2021) as a secondary endpoint. It is only ever prompted, never trained on.

Each worked solution is put on one line, so that the probe's rule for where a completion ends holds
here too. Scores are therefore comparable between arms, but not with other harnesses'.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import Field

from data_gen.corpus.screening import CALCULATOR_NOTE
from data_gen.corpus.settings import Origin, Screen
from data_gen.corpus.sources import screen_texts
from data_gen.errors import InputError
from data_gen.files import user_path
from data_gen.settings import Count

FINAL = "####"


class Gsm8kSettings(Origin):
    """`path` is a folder whose files begin with `train` and `test`."""

    dataset: str | None = "openai/gsm8k"
    config: str | None = "main"
    items: Count | None = Field(None, ge=2)
    shots: int = Field(4, ge=1, le=16)
    completion_bytes: int = Field(1024, ge=16, le=8192)

    def split(self, *names: str) -> Screen:
        # A folder's files begin with train and test.
        pattern = f"{names[0]}*" if len(names) == 1 else "t[re]*"
        path = self.path and str(user_path(self.path) / pattern)
        origin = self.model_dump(include=set(Origin.model_fields))
        return Screen.model_validate(origin | {"path": path, "splits": names})


@dataclass(frozen=True)
class WordProblem:
    item: str
    prompt: str
    answer: str


def gsm8k_questions(
    train: Screen, test: Screen, items: int | None, shots: int
) -> list[WordProblem]:
    """The first `items` of the test split, each with its own shots from the training split."""
    examples, asked = list(_solved(train)), list(_solved(test))
    if len(examples) < shots or len(asked) < (items or 0):
        raise InputError(
            f"gsm8k has {len(examples):,} training and {len(asked):,} test problems. "
            "Lower gsm8k.shots or gsm8k.items."
        )
    questions = []
    for index, (question, solution) in enumerate(asked[:items]):
        context = random.Random(f"gsm8k/{index}").sample(examples, shots)
        worked = "".join(f"Question: {text}\nAnswer: {steps}\n\n" for text, steps in context)
        answer = solution.rpartition(FINAL)[2].strip().replace(",", "")
        questions.append(
            WordProblem(f"gsm8k-{index:04d}", f"{worked}Question: {question}\nAnswer:", answer)
        )
    return questions


def _solved(split: Screen) -> Iterator[tuple[str, str]]:
    texts, seen = screen_texts(split, what="gsm8k"), set()
    for number, (question, solution) in enumerate(zip(texts, texts, strict=True), start=1):
        if FINAL not in solution:
            raise InputError(
                f"{split.path or split.dataset}: the answer of problem {number} has no {FINAL} "
                "before its result, as GSM8K's have"
            )
        if question in seen:
            raise InputError(
                f"{split.path or split.dataset}: problem {number} repeats an earlier question, "
                "which would count twice. Keep one version of each split, without *_socratic files."
            )
        seen.add(question)
        yield " ".join(question.split()), " ".join(CALCULATOR_NOTE.sub("", solution).split())
