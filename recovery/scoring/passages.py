"""Held-out passages from many documents, scored one by one so that differences have intervals."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice

from data_gen.base.errors import InputError
from data_gen.base.files import read_json, write_json
from data_gen.base.format_version import OUTPUT_VERSION
from data_gen.corpus.settings import Source
from data_gen.corpus.shards import HELD_OUT, SUMMARY
from data_gen.corpus.sources import check_source
from data_gen.passages import Reading, cut
from recovery.scoring.probe import Probe
from recovery.scoring.runner import HeldOutText
from recovery.stages.stage import Check, Context, Job, Stage

_DOCUMENTS_READ = 5000
# A text needs two documents to measure on, one to choose by, and one to train on.
_FEWEST_MEASURED, _FEWEST_DOCUMENTS = 2, 4


@dataclass(frozen=True, kw_only=True)
class HeldOutPassages(Stage):
    """It sets aside the first passage of some documents. No part of those is trained on."""

    reading: Reading
    # By language, this is the user's own text to measure on, in the place of the corpus's.
    given: Mapping[str, Source]
    # So much of each language is measured on. A third as much again is for validation.
    size_bytes: int

    def checks(self, context: Context) -> Iterator[Check]:
        for name, source in (*self.reading.sources.items(), *self.given.items()):
            if source.path:
                yield partial(self._check, context, name, source)

    def _check(self, context: Context, name: str, source: Source) -> None:
        check_source(name, context.pinned(source))

    def run(self, job: Job) -> None:
        probe: dict[str, list[str]] = {}
        validation: dict[str, list[str]] = {}
        for name, source in self.reading.sources.items():
            language = source.language or name
            to_choose_by, to_measure_on = self._divided(_first_passages(self.reading, name))
            validation.setdefault(language, []).extend(to_choose_by)
            if language not in self.given:
                probe.setdefault(language, []).extend(to_measure_on)
        own = self.reading.model_copy(update={"sources": self.given})
        for language in self.given:
            taken = validation.get(language, ())
            unused = [one for one in _first_passages(own, language) if one not in taken]
            probe[language] = _enough(unused, self.size_bytes, _FEWEST_MEASURED)
        both = {
            name: [*probe.get(name, ()), *validation.get(name, ())] for name in probe | validation
        }
        write_json(job.out / "probe.json", probe)
        write_json(job.out / "validation.json", validation)
        write_json(job.out / HELD_OUT, both)
        write_json(job.out / SUMMARY, {"format_version": OUTPUT_VERSION})

    def _divided(self, passages: list[str]) -> tuple[list[str], list[str]]:
        """Return a source's passages for validation, and those for the probe."""
        # Most of a small text is left to train on.
        spare = passages[: max(_FEWEST_DOCUMENTS - 1, len(passages) // 5)]
        validation = _enough(spare[: max(1, len(spare) // 4)], self.size_bytes // 3, fewest=1)
        return validation, _enough(spare[len(validation) :], self.size_bytes, _FEWEST_MEASURED)


@dataclass(frozen=True, kw_only=True)
class PassageProbe(Probe):
    """A repair's probe, which scores each passage of its input `passages` by itself."""

    def held_out_text(self, job: Job) -> HeldOutText:
        passages = read_json(job.inputs["passages"])
        return HeldOutText(passages, self.sequence_length, is_scored_singly=True)


def _first_passages(reading: Reading, name: str) -> list[str]:
    """Return the first passage of each of the source's first documents, without repeats."""
    documents = islice(reading.documents(name), _DOCUMENTS_READ)
    starts = (next(cut(one.strip(), reading.passage_bytes)).text for one in documents)
    if len(found := list(dict.fromkeys(starts))) < _FEWEST_DOCUMENTS:
        raise InputError(
            f"There is too little text: `{name}` has {len(found)} different documents, and "
            f"needs {_FEWEST_DOCUMENTS}. In a text file, a document is a line."
        )
    return found


def _enough(passages: list[str], size_bytes: int, fewest: int) -> list[str]:
    """Return the first passages, up to the one with which they reach both the size and count."""
    taken: list[str] = []
    taken_bytes = 0
    for passage in passages:
        if taken_bytes >= size_bytes and len(taken) >= fewest:
            break
        taken.append(passage)
        taken_bytes += len(passage.encode())
    return taken
