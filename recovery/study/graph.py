"""From a recipe to its stages, in an order in which they can run. It only wires them."""

from functools import partial
from typing import Any

from data_gen.corpus.settings import Source
from data_gen.corpus.shards import HELD_OUT, SUMMARY
from evals.arms import ARMS
from evals.run_folder.schema import ModelEntry, Role
from recovery.arms.settings import Pretraining
from recovery.arms.stages import (
    ChatTokenizer,
    Corpus,
    Extend,
    MiniatureBase,
    MiniatureTokenizers,
    Pretrain,
    Tokenize,
    Transplant,
)
from recovery.posttraining.method import Method
from recovery.posttraining.stages import MethodProbe
from recovery.recipe.schema import Recipe
from recovery.scoring.probe import Probe
from recovery.stages.stage import Given, Input, Output, Stage
from recovery.study.method_graph import MethodGraph
from recovery.study.repair_graph import RepairGraph
from recovery.study.study import Study
from recovery.study.variants import add_variant, variant_recipe
from recovery.training.run import derive_seed
from recovery.training.settings import Engine


def build_study(recipe: Recipe, engine: Engine, probe_engine: Engine) -> Study:
    study = Study(recipe, engine, probe_engine)
    (RepairGraph if recipe.repair else _Builder)(study).build()
    for name in recipe.variants:
        varied = variant_recipe(recipe, name)
        # The engine was chosen for the study's own settings, which may have no adapters.
        own_engine = probe_engine if varied.rounds_merged_adapters else engine
        add_variant(study, name, build_study(varied, own_engine, probe_engine))
    study.stages = _preparation_first(study.stages)
    return study


class _Builder:
    def __init__(self, study: Study) -> None:
        self.study, self.recipe, self.add = study, study.recipe, study.add

    def build(self) -> None:
        study, recipe = self.study, self.recipe
        self.study.prompts("probe")
        study.base, own, new = self._origins()
        study.arms = {arm: Given(name, True) for arm, name in recipe.given_arms.items()}
        study.tokenizers = {arm: Given(name, False) for arm, name in recipe.given_arms.items()}
        # Each arm's tokenizer of plain text, which has no chat.
        self.text_tokenizers = dict(study.tokenizers)
        self.base_tokenizer = own or study.tokenizers["comparator"]
        steps = 0 if study.arms else recipe.pretraining.steps
        if recipe.corpus.sources:
            corpus = self._corpus("corpus", recipe.corpus.sources, steps)
            study.held_out = {"held_out": Output(corpus.name, HELD_OUT)}
        if recipe.extension:
            assert own
            new = self._extension(own)
        if study.base:
            self._report_on("base", study.base, "base")
        if not study.arms:
            assert study.base and own and new
            study.tokenizers = {"subject": self._with_chat(own, new), "comparator": own}
            self.text_tokenizers = {"subject": new, "comparator": own}
            study.arms = {"subject": self._transplant(study.base, new), "comparator": study.base}
            for arm in ARMS if steps else ():
                study.arms[arm] = self._pretrain(f"pretrain.{arm}", arm, corpus, recipe.pretraining)
        for arm in ARMS:
            self._report_on(
                arm, study.arms[arm], "before", f"pretrain.{arm}" if steps else None, arm=arm
            )
        for name, method in recipe.methods.items():
            self._method(name, method)
        for mix, sources in recipe.rescue_mixes.items():
            self._rescue(mix, sources, follows_pretraining=bool(steps))

    def _origins(self) -> tuple[Input | None, Input | None, Input | None]:
        """The base model, its own tokenizer and the new one."""
        recipe = self.recipe
        if recipe.miniature is None:
            return (
                Given(recipe.base, True) if recipe.base else None,
                Given(recipe.base, False) if recipe.base else None,
                Given(recipe.tokenizer, False) if recipe.tokenizer else None,
            )
        settings: dict[str, Any] = {"miniature": recipe.miniature, "problems": recipe.problems}
        stage = self.add(MiniatureTokenizers("tokenizers", **settings))
        own, new = Output(stage.name, "base"), Output(stage.name, "new")
        self.add(MiniatureBase("base", {"tokenizer": own}, seed=recipe.seed, **settings))
        return Output("base", "model"), own, new

    def _corpus(
        self,
        name: str,
        sources: dict[str, Source],
        steps: int,
        more: dict[str, Input] | None = None,
    ) -> Corpus:
        recipe = self.recipe
        generates = any(source.is_generated for source in sources.values())
        screened = self.study.screened() if steps else {}
        stage = Corpus(
            name,
            # Every model is scored on the first corpus's held-out text, so no other may have it.
            {"tokenizer": self.base_tokenizer} | self.study.held_out | screened | (more or {}),
            sources=sources,
            screens=recipe.screens if steps else (),
            steps=steps,
            step_tokens=recipe.pretraining.step_tokens,
            held_out_bytes=recipe.corpus.held_out_bytes,
            seed=recipe.seed,
            problems=recipe.problems if generates else None,
        )
        return self.add(stage)

    def _extension(self, own: Input) -> Output:
        plan = self.recipe.extension
        assert plan
        text = self.study.held_out if plan.text else {"corpus": Output("corpus")}
        settings: dict[str, Any] = {"tokens": plan.tokens, "prune": plan.prune}
        stage = Extend("extension", {"tokenizer": own, **text}, text=plan.text_source, **settings)
        return Output(self.add(stage).name, "tokenizer")

    def _with_chat(self, own: Input, new: Input) -> Input:
        if not self.recipe.problems.chat:
            return new
        stage = ChatTokenizer("chat", {"own": own, "new": new})
        return Output(self.add(stage).name, "tokenizer")

    def _transplant(self, base: Input, tokenizer: Input) -> Output:
        plan, inputs = self.recipe.transplant, {"model": base, "tokenizer": tokenizer}
        if plan.donor:
            inputs["donor"] = Given(plan.donor, True)
        if plan.text:
            inputs |= self.study.held_out
        elif plan.method == "focus":
            inputs["corpus"] = Output("corpus")
        self.add(Transplant("transplant", inputs, choices=plan.choices, text=plan.text_source))
        return Output("transplant", "model")

    def _pretrain(
        self, name: str, arm: str, corpus: Corpus, plan: Pretraining, checkpoints: int = 0
    ) -> Output:
        purpose, _, label = name.partition(".")
        inputs = {"corpus": Output(corpus.name), "tokenizer": self.text_tokenizers[arm]}
        ids = self.add(Tokenize(f"tokenize.{label}", inputs, base_tokens=corpus.text_tokens))
        text = {"ids": Output(ids.name), "corpus": Output(corpus.name, SUMMARY)}
        stage = Pretrain(
            name,
            {"model": self.study.arms[arm], **text},
            pretraining=plan,
            seed=derive_seed(self.recipe.seed, purpose),
            checkpoints=checkpoints,
            precision=self.recipe.compute.precision,
        )
        return Output(self.add(stage).name, "model")

    def _rescue(self, mix: str, sources: dict[str, Source], *, follows_pretraining: bool) -> None:
        """Recovery pretraining goes on from both arms, on text that they have not read."""
        earlier: dict[str, Input] = {"earlier": Output("corpus", SUMMARY)}
        plan, checkpoints = self.recipe.rescue_pretraining, self.recipe.posttraining.checkpoints
        inputs = earlier if follows_pretraining else {}
        corpus = self._corpus(f"corpus.{mix}", sources, plan.steps, inputs)
        for arm in ARMS:
            trained = self._pretrain(f"rescue.{mix}.{arm}", arm, corpus, plan, checkpoints)
            self._report_on_run(trained.stage, checkpoints, arm=arm, method=mix, seed=0)

    def _method(self, name: str, method: Method) -> None:
        study, budget = self.study, self.recipe.posttraining.budget_tokens

        def validate(name: str, model: Input, of: Method) -> str:
            return self._probe(name, model, study.prompts("validation"), of)

        for arm, seed, stage in MethodGraph(study, name, method, study.arms, budget).runs(validate):
            place: dict[str, Any] = {"arm": arm, "method": name, "seed": seed, "of": stage.method}
            self._report_on_run(stage.name, stage.checkpoints, **place)

    def _report_on_run(self, training: str, checkpoints: int, **place: Any) -> None:
        self._report_on(training, Output(training, "model"), "after", training, **place)
        for number in range(1, checkpoints + 1):
            label, model = (
                f"{training}.checkpoint{number}",
                Output(training, f"checkpoints/{number}"),
            )
            self._report_on(label, model, "checkpoint", training, checkpoint=number, **place)

    def _report_on(
        self,
        label: str,
        model: Input,
        role: Role,
        training: str | None = None,
        of: Method | None = None,
        **place: Any,
    ) -> None:
        """Only the probe can score a model that is not plain, and checkpoints get nothing else."""
        is_whole = role != "checkpoint" and (of is None or of.is_plain)
        study = self.study
        prompts = study.checkpoint_prompts() if role == "checkpoint" else study.prompts("probe")
        probe = self._probe(
            f"probe.{label}", model, prompts, of, study.held_out if is_whole else {}
        )
        scored = self.study.score(label, model) if is_whole else {}
        self.study.models.append(
            ModelEntry(role=role, probe=probe, training=training, endpoints=scored, **place)
        )

    def _probe(
        self,
        name: str,
        model: Input,
        prompts: Output,
        of: Method | None,
        held_out: dict[str, Input] | None = None,
    ) -> str:
        kind: Any = Probe if of is None or of.is_plain else partial(MethodProbe, method=of)
        stage = kind(
            name,
            {"model": model, "prompts": prompts} | (held_out or {}),
            completion_bytes=self.recipe.probe.completion_bytes,
            sequence_length=self.recipe.pretraining.sequence_length,
            precision=self.recipe.probe_precision,
            engine=self.study.probe_engine,
        )
        return self.add(stage).name


def _preparation_first(stages: dict[str, Stage]) -> dict[str, Stage]:
    """So that bad input shows before any training."""
    early: dict[str, Stage] = {}
    for name, stage in stages.items():
        if stage.work == "prepare" and all(need in early for need in stage.needs):
            early[name] = stage
    return early | stages
