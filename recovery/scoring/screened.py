"""The questions of a study's tests, as texts that no stage may train on."""

from collections.abc import Iterable
from dataclasses import dataclass

from data_gen.base.files import read_json, write_json
from data_gen.own.reading import read_problems
from data_gen.problems import ProblemSettings
from recovery.scoring.endpoint import Endpoint
from recovery.stages.stage import Job, Stage

TEXTS = "texts.json"
# This begins the names of these stages, and the keys of the inputs that come from them.
SCREENED = "screened."
OWN_PROBLEMS = f"{SCREENED}probe"


@dataclass(frozen=True, kw_only=True)
class EndpointTexts(Stage):
    """It writes the texts of an endpoint's questions."""

    endpoint: Endpoint

    def run(self, job: Job) -> None:
        _write(job, self.endpoint.screened_texts(read_json(job.inputs["prompts"])))


@dataclass(frozen=True, kw_only=True)
class ProblemTexts(Stage):
    """It writes those of the user's own problems that models are scored on."""

    problems: ProblemSettings

    def run(self, job: Job) -> None:
        assert self.problems.file
        problems = read_problems(self.problems.file)
        _write(job, (one.question for one in problems if one.split in ("probe", "validation")))


def _write(job: Job, texts: Iterable[str]) -> None:
    write_json(job.out / TEXTS, sorted(set(texts)))


def screened_questions(job: Job, but: str = "") -> tuple[str, ...]:
    """Return the questions in the job's screened inputs, except the input whose key is `but`."""
    keys = (key for key in job.inputs if key.startswith(SCREENED) and key != but)
    return tuple(text for key in keys for text in read_json(job.inputs[key]))
