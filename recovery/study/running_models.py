"""The work of the stages that run a model. Each imports torch only once it is called."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from itertools import islice
from typing import Any

from data_gen.corpus.shards import read_held_out
from data_gen.examples import training_examples
from data_gen.files import read_json, write_json
from data_gen.gsm8k import WordProblem
from data_gen.items import read_prompts
from data_gen.problems import ProblemSettings
from evals.probe import count_progress, score_prompts, write_results
from recovery.arms.settings import Miniature, Pretraining
from recovery.compute import ranks
from recovery.posttrain.schedule import Rollouts, Schedule, checkpoint_steps
from recovery.posttrain.settings import Method
from recovery.study.stage import Job
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.run import TrainingRun
from recovery.training.settings import Engine, Lora, Optimiser, Precision, Rounding


def base(job: Job, *, miniature: Miniature, problems: ProblemSettings, seed: int) -> None:
    from recovery.arms.miniature_base import train_base

    vocabulary = Vocabulary.load(job.inputs["tokenizer"])
    train_base(miniature, problems, vocabulary, seed, job.out / "model", job.progress)
    facts = {"steps": miniature.steps, "tokens": miniature.tokens}
    write_json(job.out / "training.json", facts | {"learning_rate": miniature.learning_rate})


def pretrain(
    job: Job,
    *,
    pretraining: Pretraining,
    seed: int,
    precision: Precision,
    rounding: Rounding = "nearest",
) -> None:
    from recovery.arms.pretraining import pretrain_arm

    resumable = 1 if job.compute.keep_weights == "needed" else 2
    run = _run(
        job,
        pretraining,
        pretraining.learning_rate,
        seed,
        precision,
        rounding=rounding,
        resume_checkpoints=resumable,
    )
    facts = pretrain_arm(run, job.inputs["ids"], pretraining.sequence_length)
    if ranks.is_main():
        base_tokens = read_json(job.inputs["corpus"])["tokens"]
        write_json(job.out / "training.json", facts | {"base_tokens": base_tokens})


def posttrain(
    job: Job,
    *,
    method: Method,
    lora: Lora | None,
    checkpoints: int,
    seed: int,
    precision: Precision,
    engine: Engine = "transformers",
    rounding: Rounding = "nearest",
) -> None:
    from recovery.posttrain import methods

    schedule = Schedule.load(job.inputs["schedule"])
    chosen: Mapping[str, Any] = read_json(job.inputs["rate"]) if "rate" in job.inputs else {}
    rate = chosen.get("learning_rate", method.learning_rates[0])
    method = method.varied(chosen.get("settings", {}))
    kept = checkpoint_steps(len(schedule.steps), checkpoints)
    run = _run(
        job,
        method,
        rate,
        seed,
        precision,
        lora=lora,
        checkpoint_steps=kept,
        engine=engine,
        rounding=rounding,
        # Many of these short runs go side by side, and each checkpoint is seven times the model.
        resume_checkpoints=0 if job.compute.keep_weights == "needed" else 2,
    )
    facts = methods.posttrain(run, schedule, method)
    if ranks.is_main():
        write_json(job.out / "training.json", facts | {"checkpoint_steps": kept})
        problems = {problem for example in schedule.examples for problem in example.problems}
        write_json(job.out / "problems.json", sorted(problems))


def groups(
    job: Job,
    *,
    count: int,
    examples: Mapping[str, Any],
    rollouts: Mapping[str, Any],
    temperature: float,
    precision: Precision,
) -> None:
    from recovery.posttrain.groups import sample_groups

    rows = sample_groups(
        job.inputs["model"],
        list(islice(training_examples(**examples), count)),
        Rollouts(**rollouts),
        temperature=temperature,
        precision=precision,
        packs="grpo" not in job.compute.plain_paths,
        seed=examples["seed"],
        progress=job.progress,
    )
    with (job.out / "groups.jsonl").open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def probe(
    job: Job, *, completion_bytes: int, sequence_length: int, precision: Precision, engine: Engine
) -> None:
    from recovery.inference.engines import load_language_model

    model = load_language_model(job.inputs["model"], precision, engine, job.compute)
    prompts = partial(read_prompts, job.inputs["prompts"])
    rows = score_prompts(model, prompts, completion_bytes, job.progress)
    write_json(job.out / "scores.json", write_results(rows, job.out / "results.jsonl"))
    held_out = read_held_out(job.inputs["held_out"].parent) if "held_out" in job.inputs else {}
    bits = {
        language: model.bits_per_byte(documents, sequence_length)
        for language, documents in held_out.items()
        if documents
    }
    write_json(job.out / "bits_per_byte.json", bits)


def gsm8k(job: Job, *, completion_bytes: int, precision: Precision, engine: Engine) -> None:
    from evals.gsm8k import score_gsm8k
    from recovery.inference.engines import load_language_model

    model = load_language_model(job.inputs["model"], precision, engine, job.compute)
    questions = [WordProblem(**one) for one in read_json(job.inputs["prompts"])]
    on_done = count_progress(model, (question.prompt for question in questions), job.progress)
    write_results(
        score_gsm8k(model, questions, completion_bytes, on_done), job.out / "results.jsonl"
    )


def exploratory(part: str) -> Callable[..., None]:
    """A plug-in, found by name, so that the core works without the number encodings."""

    def work(job: Job, **settings: Any) -> None:
        getattr(import_module("recovery.numbers.exploring"), part)(job, **settings)

    return work


def _run(
    job: Job, optimiser: Optimiser, rate: float, seed: int, precision: Precision, **options: Any
) -> TrainingRun:
    return TrainingRun(
        name=job.name,
        model=job.inputs["model"],
        out=job.out,
        logs=job.logs,
        optimiser=optimiser,
        learning_rate=rate,
        seed=seed,
        precision=precision,
        compute=job.compute,
        progress=job.progress,
        **options,
    )
