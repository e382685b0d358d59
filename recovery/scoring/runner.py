"""Measuring a model: its answers to the probe, and its bits per byte on held-out text.

A study, a repair, `probe` and `diagnose` all measure through this, so their figures agree.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TypedDict

from data_gen.items import Prompt
from evals.language_model import LanguageModel
from evals.probe import probe_model


@dataclass(frozen=True)
class HeldOutText:
    """The text that bits per byte are measured on."""

    by_language: Mapping[str, Sequence[str]]
    # A longer document is read in windows of so many tokens.
    window_tokens: int
    # A score for each document lets the difference between two models have an interval.
    is_scored_singly: bool = False


class PassageRow(TypedDict):
    """One document's bits per byte, in the columns of a result file."""

    item: str
    # This is the document's language.
    format: str
    score: float
    # This is its size in bytes.
    weight: int


@dataclass(frozen=True)
class Measurement:
    # These are the means over the probe's prompts, such as `accuracy`.
    scores: dict[str, float]
    bits_per_byte: dict[str, float]
    # There are none unless the text is scored singly.
    passages: list[PassageRow]


@dataclass(frozen=True)
class ProbeRunner:
    """It holds what is asked, and puts that to any number of models."""

    # Each call gives the same prompts anew, so that a large probe never lies in memory.
    prompts: Callable[[], Iterable[Prompt]]
    completion_bytes: int
    text: HeldOutText

    def run(
        self, model: LanguageModel, results: Path, progress: Callable[[int, int], object]
    ) -> Measurement:
        """Write one row a prompt to `results`. `progress` gets the tokens done and those in all."""
        scores = probe_model(model, self.prompts, self.completion_bytes, results, progress)
        bits_per_byte, passages = {}, []
        for language, documents in self.text.by_language.items():
            if self.text.is_scored_singly:
                rows = self._passage_rows(model, language, documents)
                bits = fmean([row["score"] for row in rows], [row["weight"] for row in rows])
                passages += rows
            else:
                bits = model.bits_per_byte(documents, self.text.window_tokens)
            bits_per_byte[language] = bits
        return Measurement(scores, bits_per_byte, passages)

    def _passage_rows(
        self, model: LanguageModel, language: str, documents: Sequence[str]
    ) -> list[PassageRow]:
        return [
            {
                "item": str(number),
                "format": language,
                "score": model.bits_per_byte([document], self.text.window_tokens),
                "weight": len(document.encode()),
            }
            for number, document in enumerate(documents)
        ]
