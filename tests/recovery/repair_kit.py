"""A swapped tiny model, text for it, and one method's run outside a study."""

import json
from itertools import islice

import recovery
from data_gen.corpus.settings import Source
from data_gen.examples import training_examples
from data_gen.generated_text import generated_documents
from data_gen.passages import Reading
from data_gen.problems import ProblemSettings
from recovery.cures.parts import TextSupply
from recovery.cures.schedule import make_schedule
from recovery.cures.stages import posttrain
from recovery.cures.step import meter_of, trials_of
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.settings import Optimiser
from tests.recovery import tiny
from tests.recovery.training_kit import training_run

PROBLEMS = ProblemSettings(digits=[1, 2], decimals=[0], list_length=3)
QUICK = {
    "problems": {"digits": [1, 2], "decimals": [0], "list_length": 3},
    "probe": {"items": 8, "shots": 1, "completion_bytes": 12},
    "posttraining.validation_items": 4,
    "text.learning_rates": 3e-3,
}


def write_texts(folder, documents=60):
    paths = {name: folder / f"{name}.jsonl" for name in ("polish", "english")}
    for name, path in paths.items():
        texts = islice(generated_documents(name, PROBLEMS), documents)
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return paths


def swap(folder, family="llama", kinds=("byte_level", "sentencepiece"), **shape):
    """An original with telling weights, and its transplant."""
    original = tiny.shake(tiny.save_model(folder / "original", family, kinds[0], **shape))
    new = tiny.save_tokenizer(folder / "new", kinds[1], tiny.POLISH)
    recovery.transplant(original, new, folder / "swapped")
    return original, folder / "swapped"


def supply(original, model, texts):
    sources = {name: Source(path=str(path), share=1) for name, path in texts.items()}
    reading = Reading(sources=sources, passage_bytes=80)
    return TextSupply(reading, [], Vocabulary.load(model), Vocabulary.load(original))


def schedule_of(method, text, budget):
    parts = method.parts
    shots = parts.problems.shots if parts.problems else 0
    return make_schedule(
        training_examples(PROBLEMS, shots=shots, wordings="probe", stem_share=0, seed=0),
        {"subject": meter_of(method, text.subject)},
        step_name="test",
        budget_tokens=budget,
        problems_per_update=parts.problems_per_update,
        rollouts=method.parts.rollout_size,
        passages=parts.text and parts.text.passages(text),
        text_due=parts.text and parts.text.tokens_due,
    )


def fit(method, model, schedule, out, **changes):
    rate = {
        "optimiser": method.parts.optimiser or Optimiser(),
        "learning_rate": trials_of(method)[0].learning_rate,
    }
    return posttrain(training_run(model, out, **rate | changes), schedule, method)
