"""The work of the stages that train nothing."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from data_gen.corpus.documents import identity
from data_gen.corpus.ids import tokenize_corpus
from data_gen.corpus.mixing import build_corpus
from data_gen.corpus.settings import Screen, Source
from data_gen.corpus.shards import read_held_out, read_steps
from data_gen.errors import InputError
from data_gen.examples import training_examples
from data_gen.files import read_json, write_json
from data_gen.generated_text import generated_documents
from data_gen.gsm8k import gsm8k_questions
from data_gen.items import ProbeSettings, probe_prompts, write_prompts
from data_gen.own.screening import screen_problems
from data_gen.problems import ProblemSettings, Split
from evals.arms import ARMS
from recovery.arms.miniature_tokenizers import train_tokenizers
from recovery.arms.settings import Miniature
from recovery.arms.transplant.inputs import read_text
from recovery.arms.transplant.settings import TransplantSettings
from recovery.posttrain.schedule import Rollouts, make_schedule
from recovery.posttrain.signal import advice, measure_signal
from recovery.posttrain.sweep import choice, ranked
from recovery.study.stage import Job
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.run import WORK


def tokenizers(job: Job, *, miniature: Miniature, problems: ProblemSettings) -> None:
    train_tokenizers(miniature, problems, job.out)


def prompts(job: Job, *, problems: ProblemSettings, probe: ProbeSettings, split: Split) -> None:
    write_prompts(probe_prompts(problems, probe, split), job.out / "prompts.jsonl")


def questions(job: Job, *, train: Screen, test: Screen, items: int | None, shots: int) -> None:
    asked = gsm8k_questions(train, test, items, shots)
    write_json(job.out / "questions.json", [vars(question) for question in asked])


def corpus(
    job: Job,
    *,
    sources: Mapping[str, Source],
    screen: Screen | None,
    steps: int,
    step_tokens: int,
    held_out_bytes: int,
    seed: int,
    problems: ProblemSettings | None,
) -> None:
    vocabulary, total = Vocabulary.load(job.inputs["tokenizer"]), steps * step_tokens
    sources = dict(sources)
    for index, (name, source) in enumerate(sources.items()):
        if problems and source.generated and not source.path:
            share = source.share / sum(other.share for other in sources.values())
            path = job.out / WORK / f"{index}.jsonl"
            # Twice what is needed, since some is held out, and some repeats that.
            tokens = 2 * (share * total + step_tokens + held_out_bytes)
            _write_text(generated_documents(source.generated, problems), vocabulary, tokens, path)
            sources[name] = source.model_copy(update={"path": str(path)})
    build_corpus(
        sources,
        vocabulary.backend,
        steps=steps,
        step_tokens=step_tokens,
        held_out_bytes=held_out_bytes,
        seed=seed,
        screen=screen,
        held_out_elsewhere=_held_out(job),
        out=job.out,
        progress=_Counter(job, total),
    )


def tokenize(job: Job, *, base_tokens: int) -> None:
    vocabulary = Vocabulary.load(job.inputs["tokenizer"])
    tokenize_corpus(
        job.inputs["corpus"],
        vocabulary.backend,
        bos_id=vocabulary.bos_id,
        eos_id=vocabulary.eos_id,
        out=job.out,
        progress=_Counter(job, base_tokens),
    )


def transplant(job: Job, *, choices: Mapping[str, Any], text: Source | None = None) -> None:
    from recovery.arms.transplant.swap import swap

    donor = {"donor": str(job.inputs["donor"])} if "donor" in job.inputs else {}
    plan = TransplantSettings.model_validate({**choices, **donor})
    # A killed attempt may have left a draft, so each one works in a folder of its own.
    draft = Path(tempfile.mkdtemp(dir=job.out / WORK)) / "model"
    swap(job.inputs["model"], job.inputs["tokenizer"], draft, plan, _focus_text(job, text))
    shutil.rmtree(job.out / "model", ignore_errors=True)
    draft.rename(job.out / "model")


def schedule(
    job: Job,
    *,
    method: str,
    budget_tokens: int,
    problems_per_step: int,
    rollouts: Mapping[str, Any] | None,
    examples: Mapping[str, Any],
    screen: Screen | None = None,
    variant: Mapping[str, Any] | None = None,
) -> None:
    """`variant` names a trial's swept settings. Those that a sweep chose come as an input."""
    if screen:
        screen_problems(examples["problems"].file, screen)
    chosen = read_json(job.inputs["rate"])["settings"] if "rate" in job.inputs else {}
    examples = {key: chosen.get(key, value) for key, value in examples.items()}
    if rollouts:
        rollouts = {
            key: chosen.get(key, value) for key, value in vars(Rollouts(**rollouts)).items()
        }
    left_out = []
    if "signal" in job.inputs:
        measured = read_json(job.inputs["signal"])["variants"]
        left_out = next(m["left_out"] for m in measured if m["settings"] == (chosen or variant))
    make_schedule(
        training_examples(**examples, left_out=frozenset(left_out)),
        {arm: Vocabulary.load(job.inputs[arm]) for arm in ARMS},
        method=method,
        budget_tokens=budget_tokens,
        problems_per_step=chosen.get("problems_per_step", problems_per_step),
        rollouts=Rollouts(**rollouts) if rollouts else None,
    ).save(job.out)


def signal(job: Job, *, method: str, variants: list[dict[str, Any]], least_mixed: float) -> None:
    """Stops the study unless the method, with some of its settings, has something to learn from."""
    measured = []
    tokens: dict[Path, int] = {}
    for index, variant in enumerate(variants):
        files = {arm: job.inputs[f"{index}.{arm}"] for arm in ARMS}
        groups = {a: list(map(json.loads, f.read_bytes().splitlines())) for a, f in files.items()}
        # Variants that sample alike share their files.
        tokens |= {files[arm]: sum(group["tokens"] for group in groups[arm]) for arm in ARMS}
        found = measure_signal(groups, variant.get("least_mixed", least_mixed))
        measured.append({"settings": variant} | found)
    if not any(found["has_signal"] for found in measured):
        raise InputError(
            f"{method} would have nothing to learn from. {advice(measured[0], method)} The "
            f"rollouts are in {job.inputs['0.subject']}. To train all the same, set "
            f"{method}.signal_groups and {method}.least_mixed to 0."
        )
    write_json(job.out / "signal.json", {"tokens": sum(tokens.values()), "variants": measured})


def choose_rate(
    job: Job,
    *,
    learning_rates: list[float] | None = None,
    variants: list[dict[str, Any]] | None = None,
    finalists: int = 0,
) -> None:
    """The best trial goes into rate.json, and each of the best `finalists` into a file of its own.

    Without `learning_rates`, the trials are the finalists of the input `shortlist`.
    """
    if learning_rates:
        earlier: dict[str, Any] = {"tokens": 0}
        tried = [
            {"learning_rate": rate} | ({"settings": variant} if variant else {})
            for variant in variants or [{}]
            for rate in learning_rates
        ]
    else:
        shortlist = read_json(job.inputs["shortlist"])
        earlier = {"tokens": shortlist["tokens"], "early_trials": shortlist["trials"]}
        tried = [choice(one) for one in ranked(shortlist["trials"])[: shortlist["finalists"]]]
    trials, tokens = [], earlier.pop("tokens")
    for index, trial in enumerate(tried):
        accuracy = {arm: read_json(job.inputs[f"{index}.{arm}.scores"])["accuracy"] for arm in ARMS}
        tokens += sum(read_json(job.inputs[f"{index}.{arm}.training"])["tokens"] for arm in ARMS)
        trials.append(trial | {"accuracy": accuracy})
    best = [choice(trial) for trial in ranked(trials)]
    for place, finalist in enumerate(best[:finalists], start=1):
        write_json(job.out / f"finalist{place}.json", finalist)
    found = best[0] | {"tokens": tokens, "trials": trials} | earlier
    write_json(job.out / "rate.json", found | ({"finalists": finalists} if finalists else {}))


class _Counter:
    """Turns tokens just added into the job's progress."""

    def __init__(self, job: Job, total: int) -> None:
        self.job, self.total, self.done = job, total, 0

    def __call__(self, added: int) -> None:
        self.done += added
        self.job.progress(self.done, self.total)


def _held_out(job: Job) -> list[str]:
    held_out = read_held_out(job.inputs["held_out"].parent) if "held_out" in job.inputs else {}
    return [document for documents in held_out.values() for document in documents]


def _focus_text(job: Job, text: Source | None) -> Iterator[str]:
    """Never a held-out document, which would flatter the subject's bits per byte."""
    if text is None:
        yield from (piece.text for step in read_steps(job.inputs["corpus"]) for piece in step)
        return
    reserved = set(map(identity, _held_out(job)))
    yield from (document for document in read_text(text) if identity(document) not in reserved)


def _write_text(
    documents: Iterator[str], vocabulary: Vocabulary, tokens: float, path: Path
) -> None:
    with path.open("w", encoding="utf-8") as file:
        while tokens > 0:
            text = next(documents)
            file.write(json.dumps({"text": text}) + "\n")
            tokens -= len(vocabulary.encode(text))
