"""Run folders with made-up outcomes, in the format that `recovery run` writes."""

import hashlib
import json
import math
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime

import yaml

from data_gen.base.format_version import FORMAT_VERSION
from evals.grader import GRADER
from evals.run_folder.record import record_analysis
from evals.run_folder.rescue import MIXES
from evals.stats.settings import AnalysisSettings

ARMS = ("subject", "comparator")
TASKS = ("addition", "subtraction", "comparison", "sorting")
FORMATS = ("symbolic", "english", "polish")
UPDATES = 20

# These seeds are enough for a verdict. They agree, so the figures are those of one.
STEADY = {"seeds": (0, 1), "luck": 0}


@dataclass
class SyntheticRun:
    """Accuracies are (subject, comparator); a probe of 20n items meets multiples of 5% exactly."""

    name: str = "synthetic"
    note: str = "Made-up outcomes: evidence of nothing."
    items: int = 60
    before: tuple = (0.3, 0.6)
    after: dict = field(default_factory=lambda: {"sft": (0.7, 0.7), "grpo": (0.6, 0.65)})
    exploratory: tuple = ()
    # A method that is named here is a chain, in which each step has a share of the budget.
    chains: dict = field(default_factory=dict)
    seeds: tuple = (0,)
    # Each further seed adds this to the subject's accuracy.
    luck: float = 0.01
    base: float | None = 0.8
    # These are both arms' accuracies after recovery pretraining without math, and with it.
    rescue: tuple | None = None
    rescue_tokens: int = 200_000
    # These are the accuracies of a subject that had each mix without a comparator.
    lone_subjects: tuple | None = None
    checkpoints: tuple = ()
    checkpoint_seeds: int | None = None
    checkpoint_items: int | None = None
    # A method or a chain's step that is not named here has the study's wordings.
    wordings: dict = field(default_factory=dict)
    analysis: dict = field(default_factory=dict)
    sweep: bool = False
    pretrained: bool = True
    bits_per_byte: bool = True
    budget: int = 50_000
    completion: str | None = None

    def write(self, folder):
        self.folder, self.stages, self.models = folder, {}, []
        quick = {"bootstrap_draws": 200}
        analysis = AnalysisSettings(**quick | self.analysis).model_dump(mode="json")
        declared = [method for method in self.after if method not in self.exploratory]
        recipe = {"name": self.name, "note": self.note, "budget_tokens": self.budget}
        record_analysis(folder, {"analysis": analysis, "methods": declared})
        if self.base is not None:
            self.model("base", self.base)
        for arm, accuracy in zip(ARMS, self.before, strict=True):
            training = self.train(f"pretrain.{arm}", 400_000) if self.pretrained else None
            self.model("before", accuracy, arm=arm, training=training)
        for mix, accuracy in zip(MIXES, self.lone_subjects or (), strict=False):
            self.model("rescue", accuracy, method=mix, training=self.train(f"rescue.{mix}", 10**7))
        entries = {}
        for name in self.after:
            entries[name] = {"is_plain": name in declared, "wordings": self.wordings.get(name)}
            if name in self.chains:
                entries[name]["steps"] = self.post_train_chain(name)
            else:
                self.post_train(name)
        for mix, ends in zip(MIXES, self.rescue or (), strict=False):
            entries[mix] = {"is_plain": True, "judged": False, "is_pretraining": True}
            for arm, start, end in zip(ARMS, self.before, ends, strict=True):
                training = self.train(f"rescue.{mix}.{arm}", self.rescue_tokens)
                self.run(start, end, arm=arm, method=mix, seed=0, training=training)
        study = {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "note": self.note,
            "recipe": recipe,
            "analysis": analysis,
            "methods": declared,
            "method_entries": entries,
            "budget_tokens": self.budget,
            "training_wordings": "training",
            "stages": self.stages,
            "models": self.models,
        }
        (folder / "study.json").write_text(json.dumps(study))
        (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
        return folder

    def post_train(self, method):
        # Stage names are folder names, whatever the method is called.
        short = method if method.isalnum() else f"method{list(self.after).index(method)}"
        self.choose_rate(short)
        for seed in self.seeds:
            for arm, start, end in zip(ARMS, self.before, self.after[method], strict=True):
                training = self.train(f"{short}.{arm}.{seed}", spent(self.budget, arm), post=True)
                self.run(start, end, arm=arm, method=method, seed=seed, training=training)

    def post_train_chain(self, cure):
        """Write a chain's stages, and return its steps. `frequencies` trains only the subject."""
        steps = [
            {
                "name": name,
                "label": f"{cure}.{name}",
                "budget_tokens": round(share * self.budget),
                "wordings": self.wordings.get(f"{cure}.{name}"),
            }
            for name, share in self.chains[cure].items()
        ]
        on_both = [step for step in steps if step["name"] != "frequencies"]
        for step in on_both:
            self.choose_rate(step["label"])
        for seed in self.seeds:
            for arm, start, end in zip(ARMS, self.before, self.after[cure], strict=True):
                earlier = []
                for step in steps if arm == "subject" else on_both:
                    tokens = spent(step["budget_tokens"], arm)
                    training = self.train(f"{step['label']}.{arm}.{seed}", tokens, post=True)
                    which = {"arm": arm, "method": cure, "seed": seed, "training": training}
                    if step is steps[-1]:
                        self.run((start + end) / 2, end, earlier=earlier, **which)
                    elif step in on_both:
                        self.model("checkpoint", (start + end) / 2, earlier=earlier, **which)
                    earlier = [*earlier, training]
        return steps

    def choose_rate(self, label):
        if not self.sweep:
            return
        trials = [
            {"learning_rate": rate, "accuracy": dict.fromkeys(ARMS, accuracy)}
            for rate, accuracy in ((1e-4, 0.5), (1e-3, 0.6))
        ]
        sweep = {"learning_rate": 1e-3, "tokens": 12_345, "trials": trials}
        self.stage(f"validate.{label}.subject.0.001", {"results.jsonl": self.results(0.6)})
        self.stage(f"rate.{label}", {"rate.json": sweep})

    def run(self, start, end, **which):
        luck = self.luck * which["seed"] if which["arm"] == "subject" else 0
        self.model("after", end + luck, **which)
        if self.checkpoint_seeds is None or which["seed"] < self.checkpoint_seeds:
            for step in self.checkpoints:
                accuracy = start + (end - start) * math.sqrt(step / UPDATES)
                self.model("checkpoint", accuracy, step=step, **which)

    def train(self, name, tokens, post=False):
        noise = random.Random(name)
        updates = [
            {"step": n, "tokens": tokens * n // UPDATES, "loss": 2 / n + noise.uniform(0.3, 0.4)}
            for n in range(1, UPDATES + 1)
        ]
        summary = {"steps": UPDATES, "tokens": tokens, "learning_rate": 1e-3}
        files = {"metrics.jsonl": updates, "training.json": summary}
        files["model/model.safetensors"] = files["checkpoints/1/model.safetensors"] = "weights"
        if post:
            files["problems.json"] = [f"trained:{n}" for n in range(5)]
        else:
            summary["base_tokens"] = tokens - 1000
        if "grpo" in name.split("."):
            summary["mixed_groups"] = 0.4
            for row in updates:
                row.update(reward=row["step"] / 40 + noise.uniform(0.2, 0.3), mixed_groups=0.4)
        return self.stage(name, files)

    def model(self, role, accuracy, **fields):
        blank = dict.fromkeys(("arm", "method", "seed", "step", "training"))
        model = {"role": role, **blank, **fields}
        parts = (model["arm"] if role == "before" else model["training"] or role, model["step"])
        name = ".".join(["probe", *(str(part) for part in parts if part)])
        files = {"results.jsonl": self.results(accuracy)}
        if role == "checkpoint" and self.checkpoint_items:
            del files["results.jsonl"][len(FORMATS) * self.checkpoint_items :]
        if role != "checkpoint":
            worse = 0.1 if model["arm"] == "subject" else 0
            scores = {"polish": 1.2 + worse, "english": 1.0 + worse}
            files["bits_per_byte.json"] = scores if self.bits_per_byte else {}
        self.models.append(model | {"probe": self.stage(name, files)})

    def results(self, accuracy):
        rows = []
        for number, form in enumerate(FORMATS):
            # The same prompts are hard for every model, as they are in real studies.
            ranks = random.Random(number).sample(range(self.items), self.items)
            for item, rank in enumerate(ranks):
                right = rank < round(accuracy * self.items)
                left, other = 10 + item, 7 + item % 5
                rows.append(
                    {
                        "item": str(item),
                        "format": form,
                        "task": TASKS[item % 4],
                        "digits": 1 + item % 3,
                        "carries": item // 4 % 2,
                        "problem": f"probe:{item}",
                        "prompt": f"3 + 4 = 7\n\n21 + 9 = 30\n\n{left} + {other} =",
                        "answer": str(left + other),
                        "completion": self.completion or f" {left + other + (not right)}",
                        "extracted": True,
                        "correct": right,
                        "answer_logprob": -0.2 if right else -2.5,
                        "choice_correct": rank < round(min(accuracy + 0.1, 1) * self.items),
                    }
                )
        return sorted(rows, key=lambda row: int(row["item"]))

    def stage(self, name, files):
        fingerprint = hashlib.sha256(name.encode()).hexdigest()
        self.stages[name] = f"stages/{name}-{fingerprint[:12]}"
        manifest = {
            "format_version": FORMAT_VERSION,
            "stage": name,
            "version": 1,
            "fingerprint": fingerprint,
            "settings": {"learning_rate": 1e-3},
            "inputs": {"model": fingerprint[::-1]},
            # Its grades are made up, so they must not be taken for an earlier grader's.
            "grader": GRADER,
            "output_hash": hashlib.sha256(fingerprint.encode()).hexdigest(),
            "packages": {"torch": "2.13.0", "transformers": "5.27.1"},
            "finished": datetime.now(UTC).isoformat(),
            "cost": {"seconds": 12.5, "device": "cpu", "processes": 1},
        }
        folder = self.folder / self.stages[name]
        for file, content in files.items():
            write(folder / file, content)
        outputs = {
            f: {"sha256": hashlib.sha256((folder / f).read_bytes()).hexdigest()} for f in files
        }
        write(folder / "manifest.json", manifest | {"outputs": outputs})
        return name


def spent(budget, arm):
    """The subject uses up its budget, and the comparator leaves a tenth."""
    return budget if arm == "subject" else budget - budget // 10


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = content if path.suffix == ".jsonl" else [content]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def stage_file(folder, stage, file):
    return folder / json.loads((folder / "study.json").read_text())["stages"][stage] / file


def edit(path, change):
    """Rewrite a JSON or JSON Lines file as `change(content)`."""
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    write(path, change(rows if path.suffix == ".jsonl" else rows[0]))
