"""Bits per byte and probe accuracy straight after each transplant method, beside mergekit's.

Each text is JSON Lines with `text` and `work`. Works are split by the first hex digit of their
SHA-256: 0-b are the methods' text, and the only ones that the donor may have seen; c-d choose
among a method's settings; e-f give the figures. Results are kept in --work, so a run can resume.
"""

import argparse
import hashlib
import json
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import recovery
from data_gen.base.files import read_json, write_json
from data_gen.items import probe_prompts
from evals.probe import score_prompts
from recovery.arms.transplant import methods
from recovery.inference.engines import load_language_model
from recovery.models import hub
from recovery.recipe.loader import load_recipe
from recovery.tokens.vocabulary import Vocabulary

SPLITS = {"training": "0123456789ab", "tuning": "cd", "test": "ef"}
OURS = methods.by_name()
# The best of these settings gives a method's row of the table. The others run with their defaults.
SWEEPS = {"omp": [{"anchors": 8}, {"anchors": 32}]}
MERGEKIT = {
    "without a donor's weights": [
        "-a subword",
        "-a subword -s weighted_mean",
        "-a subword -nvs 0.7",
        "-a mean",
        "-a zero",
    ],
    "with the donor": ["-a omp -k 8", "-a omp -k 32", "-a common_interpolation -k 8"],
}
DONOR_FREE = ("subword", "mean", "zero")


@dataclass(frozen=True)
class Candidate:
    tool: str
    options: str = ""
    donor: Path | None = None

    @property
    def label(self):
        return f"{self.tool} {self.options}".strip()


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def documents(path, split):
    rows = map(json.loads, path.read_text(encoding="utf-8").removesuffix("\n").split("\n"))
    return [row for row in rows if digest(row["work"])[0] in SPLITS[split]]


def passages(path, split, count, characters):
    """Return the start of each work's first document, in the file's order."""
    first = {}
    for row in documents(path, split):
        first.setdefault(row["work"], row["text"][:characters])
    if len(first) < count:
        raise SystemExit(f"{path} has {len(first)} works for {split}, and {count} are needed.")
    return list(first.values())[:count]


class Bench:
    def __init__(self, given):
        self.given, self.work = given, given.work
        self.base = hub.fetch(given.model, weights=True)
        self.tokenizer = hub.fetch(given.tokenizer, weights=False)
        self.recipe = load_recipe(
            "smollm2",
            {"problems.largest": 20, "probe.items": given.items, "probe.shots": given.shots},
        )
        self.passages = {
            split: {
                name: passages(path, split, count, given.characters) for name, path in given.text
            }
            for split, count in (("tuning", given.tuning_passages), ("test", given.passages))
        }
        self.work.mkdir(parents=True, exist_ok=True)
        rows = [row for _, path in given.text for row in documents(path, "training")]
        text = "".join(json.dumps(row) + "\n" for row in rows)
        self.inputs = (str(self.base), str(self.tokenizer), digest(text))
        self.text = self.work / f"{digest(text)[:16]}.jsonl"
        if not self.text.is_file():
            self.text.write_text(text)

    def place(self, *key):
        return self.work / digest(repr((self.inputs, key)))[:16]

    def folder(self, candidate):
        if candidate.tool in ("base", "donor"):
            return candidate.donor or self.base
        out = self.place(candidate)
        if not out.is_dir() and candidate.tool == "mergekit":
            self.run_mergekit(candidate, out)
        elif not out.is_dir():
            text = self.text if OURS[candidate.tool].reads_text else None
            options = json.loads(candidate.options or "{}") | {"donor": candidate.donor}
            recovery.transplant(
                self.base, self.tokenizer, out, method=candidate.tool, text=text, **options
            )
        return out

    def run_mergekit(self, candidate, out):
        """Run mergekit, which reads the tokenizer from a donor, and knows `▁` by its class."""
        donor, draft = out.with_suffix(".donor"), out.with_suffix(".draft")
        shutil.copytree(
            candidate.donor or self.folder(Candidate("mean")), donor, dirs_exist_ok=True
        )
        vocabulary = Vocabulary.load(self.tokenizer)
        is_sentencepiece = vocabulary.backend.token_to_id("▁") is not None
        kind = {"tokenizer_class": "LlamaTokenizer" if is_sentencepiece else "GPT2Tokenizer"}
        write_json(
            donor / "tokenizer_config.json", read_json(donor / "tokenizer_config.json") | kind
        )
        command = [self.given.mergekit, self.base, donor, draft, "--byte-match", "yes"]
        with out.with_suffix(".log").open("w") as log:
            command += ["--random-seed", "0", *shlex.split(candidate.options)]
            subprocess.run(command, stdout=log, stderr=log, check=True)
        # Only its weights are judged: every model is scored on the same ids.
        vocabulary.save(draft)
        shutil.rmtree(donor)
        draft.rename(out)

    def scores(self, candidate, split):
        """Return the bits per byte of each passage and, for the test, the probe's rows."""
        probe = (self.recipe.problems, self.recipe.probe) if split == "test" else None
        saved = self.place(candidate, self.passages[split], probe).with_suffix(".json")
        if not saved.is_file():
            model = load_language_model(self.folder(candidate), "fp32", "transformers")
            found = {
                "bits": {
                    language: [model.bits_per_byte([text], 1024) for text in texts]
                    for language, texts in self.passages[split].items()
                }
            }
            if probe:
                prompts, room = partial(probe_prompts, *probe), self.recipe.probe.completion_bytes
                found["probe"] = list(score_prompts(model, prompts, room, lambda *_: None))
            write_json(saved, found)
        return read_json(saved)

    def bits(self, candidate, split):
        return [
            fmean(bits, [len(text.encode()) for text in self.passages[split][language]])
            for language, bits in self.scores(candidate, split)["bits"].items()
        ]

    def best(self, candidates, split):
        if len(candidates) == 1:
            return candidates[0]
        return min(candidates, key=lambda candidate: fmean(self.bits(candidate, split)))


def row(*cells):
    texts = [f"{cell:.2f}" if isinstance(cell, float) else cell for cell in cells]
    print("|", " | ".join(texts), "|", flush=True)


def groups(given):
    """List the candidates for each row of the table. Some are left out if there is no donor."""
    donor = given.donor and hub.fetch(given.donor, weights=True)
    found = [[Candidate("base")]]
    if donor:
        found.append([Candidate("donor", donor=donor)])
    for name, method in OURS.items():
        if donor or not method.needs_donor:
            options = [json.dumps(one) for one in SWEEPS.get(name, ())] or [""]
            found.append(
                [Candidate(name, one, donor if method.needs_donor else None) for one in options]
            )
    for settings in MERGEKIT.values() if given.mergekit else ():
        needs_donor = settings[0].split()[1] not in DONOR_FREE
        if donor or not needs_donor:
            found.append(
                [Candidate("mergekit", one, donor if needs_donor else None) for one in settings]
            )
    return found


def language_and_file(argument):
    language, _, path = argument.partition("=")
    return language, Path(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument(
        "--text", type=language_and_file, action="append", required=True, metavar="LANGUAGE=FILE"
    )
    parser.add_argument("--donor", help="a model trained with the tokenizer")
    parser.add_argument("--mergekit", help="the path of mergekit-tokensurgeon")
    parser.add_argument("--work", type=Path, required=True, help="holds a model for each setting")
    parser.add_argument("--passages", type=int, default=8)
    parser.add_argument("--tuning-passages", type=int, default=4)
    parser.add_argument("--characters", type=int, default=400)
    parser.add_argument("--items", type=int, default=24)
    parser.add_argument("--shots", type=int, default=1)
    parser.add_argument("--tune-only", action="store_true", help="leave the test passages unread")
    given = parser.parse_args()
    bench, languages = Bench(given), [language for language, _ in given.text]

    row("Tuning", *languages)
    for group in groups(given):
        for candidate in group if len(group) > 1 else ():
            row(candidate.label, *bench.bits(candidate, "tuning"))
    if given.tune_only:
        return
    chosen = [bench.best(group, "tuning") for group in groups(given)]
    print()
    row("Test", *languages, "mean", "right", "likeliest of four")
    for candidate in chosen:
        bits, rows = bench.bits(candidate, "test"), bench.scores(candidate, "test")["probe"]
        counts = (
            f"{sum(r[key] for r in rows)}/{len(rows)}" for key in ("correct", "choice_correct")
        )
        row(candidate.label, *bits, fmean(bits), *counts)
    if given.mergekit:
        compare(bench, chosen)


def compare(bench, chosen):
    """Print our best beside mergekit's. Both are chosen on the tuning passages."""
    ours, theirs = (
        bench.best([one for one in chosen if one.tool in tools], "tuning")
        for tools in (OURS, ["mergekit"])
    )
    print(f"\n{ours.label} against {theirs.label}:")
    for language, bits in bench.scores(ours, "test")["bits"].items():
        pairs = zip(bits, bench.scores(theirs, "test")["bits"][language], strict=True)
        gaps = [a - b for a, b in pairs]
        print(
            f"  {language}: fewer bits on {sum(gap < 0 for gap in gaps)} of {len(gaps)} passages; "
            f"differences from {min(gaps):+.2f} to {max(gaps):+.2f}"
        )


if __name__ == "__main__":
    main()
