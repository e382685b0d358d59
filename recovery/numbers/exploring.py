"""The work of a study's exploratory stages: an arm, fine-tuned with numbers written another way."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch
import transformers

from data_gen.errors import InputError
from data_gen.examples import Example, training_examples
from data_gen.files import write_json
from data_gen.items import read_prompts
from data_gen.numbers.columns import scratchpad_bytes, with_scratchpad
from data_gen.problems import ProblemSettings
from evals.arms import ARMS
from evals.language_model import Request, Response
from evals.probe import score_prompts, write_results
from recovery.compute.cpu_memory import reusing_memory
from recovery.model_folders.context import check_context
from recovery.numbers import storing
from recovery.numbers.alphabets import ArmTokens
from recovery.numbers.encodings import ENCODINGS
from recovery.numbers.encodings.interface import Encoding, Row
from recovery.numbers.model import NumberModel
from recovery.numbers.settings import EncodingSettings, Name
from recovery.numbers.updating import add_gradient
from recovery.posttrain.schedule import Schedule
from recovery.posttrain.settings import Exploration, Exploratory
from recovery.study.stage import Job
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.settings import Precision


def _encoding_for(method: Exploration, problems: ProblemSettings) -> tuple[Name, EncodingSettings]:
    digits = max(problems.digits)
    settings = EncodingSettings(unit=10**digits / 2, places=(digits + 1, max(problems.decimals)))
    return "digits" if method == "scratchpad" else method, settings


def _rows(encoding: Encoding, step: Sequence[Example]) -> list[Row]:
    return [encoding.row(one.prompt, one.completion) for one in step]


def _tokens(rows: Sequence[Row]) -> int:
    return sum(len(row.tokens) for row in rows)


def schedule(
    job: Job,
    *,
    method: Exploration,
    budget_tokens: int,
    problems_per_step: int,
    examples: Mapping[str, Any],
) -> None:
    """As many steps as both arms can afford, in the tokens that the encoding gives them."""
    name, settings = _encoding_for(method, examples["problems"])
    vocabularies = [Vocabulary.load(job.inputs[arm]) for arm in ARMS]
    encodings = [ENCODINGS[name](ArmTokens(v, v.size), settings, 1, 1.0) for v in vocabularies]
    stream: Iterator[Example] = training_examples(**examples)
    if method == "scratchpad":
        stream = map(with_scratchpad, stream)
    steps: list[list[Example]] = []
    spent = [0] * len(encodings)
    while max(spent) <= budget_tokens:
        steps.append(list(islice(stream, problems_per_step)))
        spent = [n + _tokens(_rows(e, steps[-1])) for n, e in zip(spent, encodings, strict=True)]
    if len(steps) == 1:
        raise InputError(
            f"posttraining.budget_tokens is {budget_tokens:,}, below one {method} step of "
            f"{max(spent):,} tokens. Raise it, or lower exploratory.problems_per_step."
        )
    Schedule(budget_tokens, None, steps[:-1]).save(job.out)


def fit(
    job: Job,
    *,
    method: Exploration,
    exploratory: Mapping[str, Any],
    problems: ProblemSettings,
    seed: int,
    precision: Precision,
) -> None:
    """All weights, with the optimiser of SFT, in one process."""
    settings, planned = (
        Exploratory(methods=(method,), **exploratory),
        Schedule.load(job.inputs["schedule"]),
    )
    transformers.set_seed(seed)
    model, description = storing.grafted(job.inputs["model"], *_encoding_for(method, problems))
    steps = [_rows(model.encoding, step) for step in planned.steps]
    total = sum(map(_tokens, steps))
    if total > planned.budget_tokens:
        raise InputError(f"this arm would spend {total:,} tokens: the schedule is another's")
    longest = max(len(row.tokens) for rows in steps for row in rows)
    check_context(job.inputs["model"], longest, "the longest training example")
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in model.parameters() if weight.ndim > 1]},
        {"params": [weight for weight in model.parameters() if weight.ndim < 2], "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(
        groups,
        settings.learning_rate,
        (0.9, 0.95),
        weight_decay=settings.weight_decay,
        fused=True,
    )
    rates = transformers.get_cosine_schedule_with_warmup(
        optimiser, int(settings.warmup_share * len(steps)), len(steps)
    )
    metrics, spent = [], 0
    with reusing_memory(model.train().backbone.device.type):
        for step, rows in enumerate(steps, start=1):
            loss = add_gradient(
                model, rows, job.compute.micro_batch_tokens, bf16=precision == "bf16"
            )
            spent += _tokens(rows)
            rate = rates.get_last_lr()[0]
            metrics.append({"step": step, "loss": loss, "learning_rate": rate, "tokens": spent})
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            rates.step()
            optimiser.zero_grad()
            job.progress(spent, total)
    storing.save(model, description, job.out / "model")
    (job.out / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in metrics))
    facts = {"steps": len(steps), "tokens": spent, "learning_rate": settings.learning_rate}
    write_json(job.out / "training.json", facts)
    seen = {problem for example in planned.examples for problem in example.problems}
    write_json(job.out / "problems.json", sorted(seen))


def probe(
    job: Job, *, method: Exploration, problems: ProblemSettings, completion_bytes: int
) -> None:
    decimals = max(problems.decimals) if method == "xval" else None
    model = _Probed(storing.load(job.inputs["model"]), decimals)
    room = completion_bytes + (scratchpad_bytes(problems) if method == "scratchpad" else 0)
    rows = score_prompts(model, partial(read_prompts, job.inputs["prompts"]), room, job.progress)
    write_json(job.out / "scores.json", write_results(rows, job.out / "results.jsonl"))
    write_json(job.out / "bits_per_byte.json", {})


class _Probed:
    """It gives no likelihoods: those of a value and of a text cannot be compared."""

    def __init__(self, model: NumberModel, decimals: int | None) -> None:
        self.model, self.decimals = model, decimals

    def count_tokens(self, text: str) -> int:
        return len(self.model.encoding.prompt(text))

    def respond(
        self, requests: Sequence[Request], completion_bytes: int, on_done: Callable[[Request], None]
    ) -> list[Response]:
        written = self.model.answers([one.prompt for one in requests], completion_bytes)
        for request in requests:
            on_done(request)
        return [Response(self._rounded(text), cut_off, ()) for text, cut_off in written]

    def _rounded(self, text: str) -> str:
        """A regression is never exact, so xVal's is rounded to the problems' decimal places."""
        if self.decimals is None:
            return text
        return re.sub(r"[0-9]+\.[0-9]+", lambda n: f"{float(n[0]):.{self.decimals}f}", text)
