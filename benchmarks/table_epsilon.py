"""What the tables' epsilon does to a language that the training text lacks.

    python -m benchmarks.table_epsilon MODEL TRAINED.jsonl OTHER.jsonl [--epsilon E ...]

It trains on one language for 40 steps, and prints the bits per byte of both. The tables get ten
times the rate of the layers, so that they move about as far as in a repair of 400 steps.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

from recovery.arms.settings import Pretraining
from recovery.inference.transformers_model import TransformersModel
from recovery.models import hub
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.rows import ExampleSteps
from recovery.training.run import TrainingRun
from recovery.training.settings import Compute
from recovery.training.supervised import train_supervised

STEPS, ROWS, ROW_TOKENS, SCORED_DOCUMENTS, RATE = 40, 3, 128, 6, 2e-4


def documents(path):
    texts = [json.loads(line)["text"] for line in path.read_bytes().splitlines()]
    random.Random(0).shuffle(texts)
    return texts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a folder or a hub id")
    parser.add_argument("texts", type=Path, nargs=2, help="the language to train on, and another")
    parser.add_argument(
        "--epsilon", type=float, action="append", default=[], help="try this one too"
    )
    options = parser.parse_args()
    model, texts = hub.fetch(options.model, weights=True), list(map(documents, options.texts))
    vocabulary = Vocabulary.load(model)
    rows = (vocabulary.encode(text)[:ROW_TOKENS] for text in texts[0][SCORED_DOCUMENTS:])
    pairs = ((ids[:1], ids[1:]) for ids in rows)
    steps = ExampleSteps([[next(pairs) for _ in range(ROWS)] for _ in range(STEPS)])

    def show(label, folder):
        scorer = TransformersModel(folder, "bf16")
        bits = (scorer.bits_per_byte(some[:SCORED_DOCUMENTS], 256) for some in texts)
        print(label, *(f"{one:.3f}" for one in bits), flush=True)

    show("before", model)
    # The first is plain Adam's, and None is our default.
    for epsilon in (1e-8, None, *options.epsilon):
        with tempfile.TemporaryDirectory() as name:
            out = Path(name)
            run = TrainingRun(
                name="epsilon",
                model=model,
                out=out,
                logs=out,
                optimiser=Pretraining(table_epsilon=epsilon, table_learning_rate=10 * RATE),
                learning_rate=RATE,
                seed=0,
                precision="bf16",
                compute=Compute(),
                progress=lambda *_: None,
            )
            train_supervised(run, vocabulary, steps)
            show(epsilon or "default", out / "model")


if __name__ == "__main__":
    main()
