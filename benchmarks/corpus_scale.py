"""Time and peak memory of preparing a corpus at one size and at ten times that size.

    python benchmarks/corpus_scale.py [--steps 12] [--cpu-time] [--tokenizer tokenizer.json]

The text is generated: two sources mixed 80/20, one behind a row filter, both screened. Each size
runs in a process of its own. Exits with 1 if a target is missed.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from data_gen.corpus.ids import tokenize_corpus
from data_gen.corpus.mixture import build_corpus
from data_gen.corpus.pieces import plain_tokenizer
from data_gen.corpus.settings import Screen, Source
from data_gen.corpus.shards import read_steps

STEP_TOKENS = 65_536
ALPHABETS = {"polish": "aąbcćdeęiklłmnoóprsśtwyzż", "english": "abcdefghiklmnoprstuvwy"}
SHARES = {"polish": 0.8, "english": 0.2}


@dataclass(frozen=True)
class Measurement:
    tokens: int
    mix_seconds: float
    ids_seconds: float
    # This is the time that the tokenizer alone takes for the same pieces.
    bare_seconds: float
    peak_mb: float

    @property
    def seconds(self) -> float:
        return self.mix_seconds + self.ids_seconds


def generate(folder: Path, tokens: int) -> None:
    """Write words of Zipfian frequency. A word is at least a token, so there are enough."""
    rng = np.random.default_rng(0)
    for name, alphabet in ALPHABETS.items():
        letters = list(alphabet)
        words = np.array(["".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(20_000)])
        with (folder / f"{name}.jsonl").open("w", encoding="utf-8") as file:
            for index in range(int(1.3 * SHARES[name] * tokens / 500) + 200):
                text = " ".join(words[rng.zipf(1.2, rng.integers(50, 950)) % len(words)].tolist())
                row = {"text": text, "meta": {"set": "web" if index % 10 else "code"}}
                file.write(json.dumps(row, ensure_ascii=False) + "\n")
    with (folder / "screen.jsonl").open("w", encoding="utf-8") as file:
        for _ in range(2000):
            question, answer = (" ".join(rng.choice(words, 50)) for _ in range(2))
            file.write(json.dumps({"question": question, "answer": answer}) + "\n")


def train_tokenizer(folder: Path) -> Path:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=8000, initial_alphabet=alphabet, show_progress=False)
    sample = []
    for name in ALPHABETS:
        with (folder / f"{name}.jsonl").open(encoding="utf-8") as file:
            sample += [json.loads(next(file))["text"] for _ in range(200)]
    tokenizer.train_from_iterator(sample, trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder / "tokenizer.json"


def measure(
    folder: Path, tokenizer_file: Path, steps: int, clock: Callable[[], float]
) -> Measurement:
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    sources = {
        name: Source(
            share=share,
            path=str(folder / f"{name}.jsonl"),
            exclude={"meta.set": ("code",)} if name == "english" else None,
        )
        for name, share in SHARES.items()
    }
    corpus = folder / f"corpus-{steps}"
    start = clock()
    summary = build_corpus(
        sources,
        tokenizer,
        steps=steps,
        step_tokens=STEP_TOKENS,
        held_out_bytes=100_000,
        seed=0,
        screens=[Screen(path=str(folder / "screen.jsonl"))],
        out=corpus,
        progress=lambda tokens: None,
    )
    mixed = clock()
    out = folder / f"ids-{steps}"
    tokenize_corpus(corpus, tokenizer, bos_id=None, eos_id=0, out=out, progress=lambda tokens: None)
    tokenized = clock()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    bare, tokenizer = 0.0, plain_tokenizer(tokenizer)
    for pieces in read_steps(corpus):
        texts = [piece.text for piece in pieces]
        before = clock()
        tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        bare += clock() - before
    peak_mb = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return Measurement(summary["tokens"], mixed - start, tokenized - mixed, bare, peak_mb)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=12, help="of 65,536 tokens, at the small size")
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer.json; default: train one")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not quiet")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        generate(folder, 10 * options.steps * STEP_TOKENS)
        tokenizer_file = options.tokenizer or train_tokenizer(folder)
        print(f"{'base tokens':>12} {'mix s':>7} {'ids s':>7} {'bare s':>7} {'peak MB':>8}")
        for steps in options.steps, 10 * options.steps:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                run = process.submit(measure, folder, tokenizer_file, steps, clock).result()
            print(
                f"{run.tokens:12,} {run.mix_seconds:7.1f} {run.ids_seconds:7.1f} "
                f"{run.bare_seconds:7.1f} {run.peak_mb:8.0f}"
            )
            runs.append(run)
    small, large = runs
    time_ratio = large.seconds / small.seconds
    speed = large.bare_seconds / large.ids_seconds
    print(f"Ten times the corpus takes {time_ratio:.1f} times as long (target: at most 11)")
    print(f"and {large.peak_mb / small.peak_mb:.2f} times the memory (target: under 2 GB).")
    print(f"Ids are written at {speed:.0%} of bare batch encoding's speed (target: 70%).")
    is_missed = time_ratio > 11 or large.peak_mb > 2000 or speed < 0.7
    return 1 if is_missed else 0


if __name__ == "__main__":
    sys.exit(main())
