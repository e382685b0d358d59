"""Held-out passages from many documents, scored one by one so that differences have intervals."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any

from data_gen.base.errors import InputError
from data_gen.base.files import read_json, write_json, write_lines
from data_gen.base.format_version import OUTPUT_VERSION
from data_gen.corpus.settings import Source
from data_gen.corpus.shards import HELD_OUT, SUMMARY
from data_gen.corpus.sources import check_source
from data_gen.passages import Reading, cut
from evals.run_folder.schema import PASSAGES
from recovery.scoring.probe import Probe
from recovery.stages.stage import Check, Context, Job, Stage

_DOCUMENTS_READ = 5000
# Two to measure on, one to choose by, and one to train on.
_FEWEST_DOCUMENTS = 4


@dataclass(frozen=True, kw_only=True)
class HeldOutPassages(Stage):
    """A document gives its first passage, and none of it is trained on."""

    reading: Reading
    # By language, the user's own text to measure on.
    given: Mapping[str, Source]
    # Of each language. A third as much again is for validation.
    size_bytes: int

    def checks(self, context: Context) -> Iterator[Check]:
        sources = [*self.reading.sources.items(), *self.given.items()]
        yield from (partial(self._check, context, n, one) for n, one in sources if one.path)

    def _check(self, context: Context, name: str, source: Source) -> None:
        check_source(name, context.pinned(source))

    def run(self, job: Job) -> None:
        probe: dict[str, list[str]] = {}
        validation: dict[str, list[str]] = {}
        for name, source in self.reading.sources.items():
            found, language = self._starts(self.reading, name), source.language or name
            # Most of a small text is left to train on.
            found = found[: max(_FEWEST_DOCUMENTS - 1, len(found) // 5)]
            chosen = _filling(found[: max(1, len(found) // 4)], self.size_bytes // 3, 1)
            validation.setdefault(language, []).extend(chosen)
            if language not in self.given:
                probe.setdefault(language, []).extend(
                    _filling(found[len(chosen) :], self.size_bytes, 2)
                )
        own = self.reading.model_copy(update={"sources": self.given})
        for language in self.given:
            found = [
                one
                for one in self._starts(own, language)
                if one not in validation.get(language, ())
            ]
            probe[language] = _filling(found, self.size_bytes, 2)
        for split, passages in (("probe", probe), ("validation", validation)):
            write_json(job.out / f"{split}.json", passages)
        both = {
            name: [*probe.get(name, ()), *validation.get(name, ())] for name in probe | validation
        }
        write_json(job.out / HELD_OUT, both)
        write_json(job.out / SUMMARY, {"format_version": OUTPUT_VERSION})

    def _starts(self, reading: Reading, name: str) -> list[str]:
        documents = islice(reading.documents(name), _DOCUMENTS_READ)
        starts = (next(cut(one.strip(), reading.passage_bytes)).text for one in documents)
        if len(found := list(dict.fromkeys(starts))) < _FEWEST_DOCUMENTS:
            raise InputError(
                f"There is too little text: `{name}` has {len(found)} different documents, and "
                f"needs {_FEWEST_DOCUMENTS}. In a text file, a document is a line."
            )
        return found


def _filling(passages: list[str], size_bytes: int, fewest: int) -> list[str]:
    count = 0
    while count < len(passages) and (size_bytes > 0 or count < fewest):
        size_bytes -= len(passages[count].encode())
        count += 1
    return passages[:count]


@dataclass(frozen=True, kw_only=True)
class PassageProbe(Probe):
    def score_text(self, model: Any, job: Job) -> dict[str, float]:
        rows, means = [], {}
        for language, texts in read_json(job.inputs["passages"]).items():
            bits = [model.bits_per_byte([text], self.sequence_length) for text in texts]
            sizes = [len(text.encode()) for text in texts]
            rows += [
                {"item": str(item), "format": language, "score": score, "weight": size}
                for item, (score, size) in enumerate(zip(bits, sizes, strict=True))
            ]
            means[language] = fmean(bits, sizes)
        write_lines(job.out / PASSAGES, rows)
        return means
