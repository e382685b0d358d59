"""A repair's stages: measure the damage, train phase by phase, and measure what was kept."""

from data_gen.corpus.settings import Source
from data_gen.corpus.shards import HELD_OUT
from data_gen.problems import Split
from evals.run_folder.schema import CHOICE, REPAIR, ModelEntry, Role
from recovery.posttraining.keeping import Keeping
from recovery.posttraining.kinship import Kinship
from recovery.posttraining.text_methods import OnText
from recovery.scoring.passages import HeldOutPassages, PassageProbe
from recovery.stages.stage import Given, Input, Output
from recovery.study.method_graph import MethodGraph
from recovery.study.study import Study


class RepairGraph:
    def __init__(self, study: Study) -> None:
        self.study, self.recipe = study, study.recipe

    def build(self) -> None:
        study, recipe, repair = self.study, self.recipe, self.recipe.repair
        assert repair and recipe.base
        names = {"subject": repair.model, "comparator": recipe.base}
        study.arms = {arm: Given(name, True) for arm, name in names.items()}
        study.tokenizers = {arm: Given(name, False) for arm, name in names.items()}
        study.base, model = study.arms["comparator"], study.arms["subject"]
        study.add(Kinship("kinship", {"model": model, "original": study.base}))
        stage = HeldOutPassages(
            "held_out",
            reading=recipe.reading(0),
            given={name: Source(path=path, share=1) for name, path in repair.held_out.items()},
            size_bytes=recipe.corpus.held_out_bytes,
        )
        study.held_out = {"held_out": Output(study.add(stage).name, HELD_OUT)}
        self._report_on("original", study.base, "base")
        self._report_on("swapped", model, "before", arm="subject")
        scores = Output(self._measure("validate.swapped", model, "validation"))
        for name, budget in self._budgets().items():
            model, scores = self._phase(name, budget, model, scores)
        place = {"arm": "subject", "method": REPAIR, "seed": 0, "training": scores.stage}
        self._report_on("repaired", model, "after", **place)

    def _budgets(self) -> dict[str, int]:
        """What a phase cannot use goes to the later ones."""
        assert self.recipe.repair
        left, methods = self.recipe.posttraining.budget_tokens, self.recipe.methods
        shares, budgets = {name: self.recipe.repair.phases[name] for name in methods}, {}
        for name, method in methods.items():
            allowed = int(left * (shares[name] / sum(shares.values())))
            budgets[name] = max(method.varied(one).budget(allowed) for one in method.variants)
            left -= budgets[name]
            del shares[name]
        return budgets

    def _phase(self, name: str, budget: int, model: Input, scores: Output) -> tuple[Output, Output]:
        graph = MethodGraph(self.study, name, self.recipe.methods[name], {"subject": model}, budget)
        inputs, trials = {"model": model, "scores": scores}, []
        for number, (label, settings, stage) in enumerate(graph.candidates()):
            trained = Output(stage.name, "model")
            inputs |= {
                f"{number}.model": trained,
                f"{number}.training": Output(stage.name, "training.json"),
                f"{number}.scores": Output(
                    self._measure(f"validate.{label}", trained, "validation")
                ),
            }
            trials.append(settings)
        own, *later = list(self.recipe.methods.values())[list(self.recipe.methods).index(name) :]
        is_mended = isinstance(own, OnText) and any(one.problems_per_step for one in later)
        kept = self.study.add(
            Keeping(f"choice.{name}", inputs, trials=trials, by_text_alone=is_mended)
        )
        return Output(kept.name, "model"), Output(kept.name, CHOICE)

    def _report_on(self, label: str, model: Input, role: Role, **place: object) -> None:
        probe, scored = self._measure(f"probe.{label}", model), self.study.score(label, model)
        entry = {"role": role, "probe": probe, "endpoints": scored} | place
        self.study.models.append(ModelEntry.model_validate(entry))

    def _measure(self, name: str, model: Input, split: Split = "probe") -> str:
        text = Output("held_out", f"{split}.json")
        stage = PassageProbe(
            name,
            {"model": model, "prompts": self.study.prompts(split), "passages": text},
            completion_bytes=self.recipe.probe.completion_bytes,
            sequence_length=self.recipe.posttraining.passage_bytes + 8,
            precision=self.recipe.probe_precision,
            engine=self.study.probe_engine,
        )
        return self.study.add(stage).name
