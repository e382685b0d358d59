"""GSM8K (Cobbe et al., 2021). It is only ever prompted, never trained on.

Each worked solution is put on one line, so that the probe's rule for where a completion ends holds
here too. Scores are therefore comparable between arms, but not with other harnesses'.
"""

import random
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import Field

from data_gen.base.errors import InputError
from data_gen.base.files import user_path
from data_gen.base.settings import Count
from data_gen.corpus.overlap import CALCULATOR_NOTE
from data_gen.corpus.settings import Origin, Screen
from data_gen.corpus.sources import screen_texts
from evals.grader import GRADER
from recovery.inference.loaded_model import LoadedModel
from recovery.scoring.endpoint import Endpoint
from recovery.stages.stage import Context

_FINAL = "####"
# The test split's size, and a generous length for one worked problem.
_ITEMS, _TOKENS = 1319, 200


class Gsm8k(Endpoint, Origin):
    """`path` is a folder whose files begin with `train` and `test`."""

    title = "GSM8K"
    note = (
        "Worked solutions stand on one line, so these scores compare the arms, and not with other "
        "tools'."
    )

    dataset: str | None = "openai/gsm8k"
    config: str | None = "main"
    items: Count | None = Field(None, ge=2)
    shots: int = Field(4, ge=1, le=16)
    completion_bytes: int = Field(1024, ge=16, le=8192)

    def prepare(self) -> list[dict[str, str]]:
        """The first `items` of the test split, each with its own shots from the training split."""
        examples, asked = (list(_solved(self._split(name))) for name in ("train", "test"))
        if len(examples) < self.shots or len(asked) < (self.items or 0):
            raise InputError(
                f"gsm8k has {len(examples):,} training and {len(asked):,} test problems. "
                "Lower gsm8k.shots or gsm8k.items."
            )
        questions = []
        for index, (question, solution) in enumerate(asked[: self.items]):
            context = random.Random(f"gsm8k/{index}").sample(examples, self.shots)
            worked = "".join(f"Question: {text}\nAnswer: {steps}\n\n" for text, steps in context)
            answer = solution.rpartition(_FINAL)[2].strip().replace(",", "")
            prompt = f"{worked}Question: {question}\nAnswer:"
            questions.append({"item": f"gsm8k-{index:04d}", "prompt": prompt, "answer": answer})
        return questions

    def score(self, model: LoadedModel, questions: Sequence[Any]) -> Iterator[dict[str, Any]]:
        from evals.word_problems import grade_solution

        responses = model.complete([one["prompt"] for one in questions], self.completion_bytes)
        for question, response in zip(questions, responses, strict=True):
            found = grade_solution(
                response.completion, question["answer"], cut_off=response.cut_off
            )
            written = {"format": "gsm8k", "completion": response.completion}
            yield question | written | {"extracted": found.extracted, "correct": found.correct}

    def _split(self, *names: str) -> Screen:
        pattern = f"{names[0]}*" if len(names) == 1 else "t[re]*"
        path = self.path and str(user_path(self.path) / pattern)
        origin = self.model_dump(include=set(Origin.model_fields))
        return Screen.model_validate(origin | {"path": path, "splits": names})

    @property
    def screen(self) -> Screen:
        return self._split("train", "test")

    @property
    def preparing(self) -> dict[str, Any]:
        splits = {name: self._split(name) for name in ("train", "test")}
        return splits | self.model_dump(include={"items", "shots"})

    @property
    def scoring(self) -> dict[str, Any]:
        return {"completion_bytes": self.completion_bytes, "grader": GRADER}

    @property
    def tokens(self) -> int:
        return (self.items or _ITEMS) * (self.shots + 1) * _TOKENS

    def check(self, context: Context) -> None:
        prompts = [question["prompt"] for question in context.pinned(self).prepare()]
        for vocabulary in context.arm_vocabularies().values():
            longest = max(map(len, vocabulary.encode_batch(prompts))) + self.completion_bytes
            context.check_context(longest, "a GSM8K prompt with gsm8k.completion_bytes")


ENDPOINT = Gsm8k


def _solved(split: Screen) -> Iterator[tuple[str, str]]:
    texts, seen = screen_texts(split, what="gsm8k"), set()
    for number, (question, solution) in enumerate(zip(texts, texts, strict=True), start=1):
        if _FINAL not in solution:
            raise InputError(
                f"{split.path or split.dataset}: the answer of problem {number} has no {_FINAL} "
                "before its result, as GSM8K's have"
            )
        if question in seen:
            raise InputError(
                f"{split.path or split.dataset}: problem {number} repeats an earlier question, "
                "which would count twice. Keep one version of each split, without *_socratic files."
            )
        seen.add(question)
        yield " ".join(question.split()), " ".join(CALCULATOR_NOTE.sub("", solution).split())
