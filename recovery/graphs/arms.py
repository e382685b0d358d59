"""The stages that make a study's two arms, and those that pretrain them further."""

from dataclasses import dataclass, field

from data_gen.corpus.settings import Source
from data_gen.corpus.shards import HELD_OUT, SUMMARY
from evals.arms import ARMS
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
from recovery.graphs.graph import Graph, Inputs
from recovery.recipe.study import StudyRecipe
from recovery.stages.stage import Given, Input, Output
from recovery.training.run import derive_seed


@dataclass
class ArmGraph:
    """It sets the graph's `base`, `held_out`, `tokenizers` and `arms`."""

    graph: Graph
    recipe: StudyRecipe
    # Text is tokenized without the chat tokens that an arm's own tokenizer may gain.
    text_tokenizers: Inputs = field(default_factory=dict)

    @property
    def pretraining_steps(self) -> int:
        return 0 if self.recipe.given_arms else self.recipe.pretraining.steps

    def add_origins(self) -> None:
        """Add all that comes before the transplant: the base, the corpus and the tokenizers."""
        graph, recipe = self.graph, self.recipe
        self._add_base()
        if recipe.corpus.sources:
            corpus = self.add_corpus("corpus", recipe.corpus.sources, self.pretraining_steps)
            graph.held_out = {"held_out": Output(corpus.name, HELD_OUT)}
        if recipe.extension:
            self.text_tokenizers["subject"] = self._add_extension()

    def add_arms(self) -> None:
        graph, recipe = self.graph, self.recipe
        graph.tokenizers = {arm: self.text_tokenizers[arm] for arm in ARMS}
        if given := recipe.given_arms:
            graph.arms = {arm: Given(name, weights=True) for arm, name in given.items()}
            return
        assert graph.base
        own, new = self.text_tokenizers["comparator"], self.text_tokenizers["subject"]
        if recipe.problems.chat:
            chat = graph.add(ChatTokenizer("chat", {"own": own, "new": new}))
            graph.tokenizers["subject"] = Output(chat.name, "tokenizer")
        graph.arms = {"subject": self._add_transplant(graph.base, new), "comparator": graph.base}
        for arm in ARMS if self.pretraining_steps else ():
            stage = self.add_pretraining(f"pretrain.{arm}", arm, "corpus", recipe.pretraining)
            graph.arms[arm] = Output(stage.name, "model")

    def add_corpus(
        self, name: str, sources: dict[str, Source], steps: int, more: Inputs | None = None
    ) -> Corpus:
        graph, recipe = self.graph, self.recipe
        # Text is measured in the base's tokens.
        counter = Given(recipe.base, weights=False) if recipe.base else None
        inputs = {"tokenizer": counter or self._miniature_or_comparator()}
        # Every model is scored on the first corpus's held-out text, so no other may have it.
        inputs |= graph.held_out | (graph.screened() if steps else {}) | (more or {})
        generates = any(source.is_generated for source in sources.values())
        stage = Corpus(
            name,
            inputs,
            sources=sources,
            screens=recipe.screens if steps else (),
            steps=steps,
            step_tokens=recipe.pretraining.step_tokens,
            held_out_bytes=recipe.corpus.held_out_bytes,
            seed=recipe.seed,
            problems=recipe.problems if generates else None,
        )
        return graph.add(stage)

    def add_pretraining(
        self, name: str, arm: str, corpus: str, plan: Pretraining, checkpoints: int = 0
    ) -> Pretrain:
        graph, (purpose, _, label) = self.graph, name.partition(".")
        inputs = {"corpus": Output(corpus), "tokenizer": self.text_tokenizers[arm]}
        tokens = graph.stages[corpus].text_tokens
        ids = graph.add(Tokenize(f"tokenize.{label}", inputs, base_tokens=tokens))
        stage = Pretrain(
            name,
            {"model": graph.arms[arm], "ids": Output(ids.name), "corpus": Output(corpus, SUMMARY)},
            pretraining=plan,
            seed=derive_seed(self.recipe.seed, purpose),
            checkpoints=checkpoints,
            precision=self.recipe.compute.precision,
        )
        return graph.add(stage)

    def _miniature_or_comparator(self) -> Input:
        if self.recipe.miniature:
            return Output("tokenizers", "base")
        return self.text_tokenizers["comparator"]

    def _add_base(self) -> None:
        graph, recipe = self.graph, self.recipe
        if miniature := recipe.miniature:
            problems, own = recipe.problems, Output("tokenizers", "base")
            graph.add(MiniatureTokenizers("tokenizers", miniature=miniature, problems=problems))
            base = MiniatureBase(
                "base", {"tokenizer": own}, miniature=miniature, problems=problems, seed=recipe.seed
            )
            graph.base = Output(graph.add(base).name, "model")
            self.text_tokenizers = {"subject": Output("tokenizers", "new"), "comparator": own}
        elif recipe.base:
            graph.base = Given(recipe.base, weights=True)
        named = {"subject": recipe.tokenizer, "comparator": recipe.base} | recipe.given_arms
        self.text_tokenizers |= {
            arm: Given(name, weights=False) for arm, name in named.items() if name
        }

    def _add_extension(self) -> Output:
        plan = self.recipe.extension
        assert plan
        text = self.graph.held_out if plan.text else {"corpus": Output("corpus")}
        stage = Extend(
            "extension",
            {"tokenizer": self.text_tokenizers["comparator"], **text},
            text=plan.text_source,
            tokens=plan.tokens,
            prune=plan.prune,
        )
        return Output(self.graph.add(stage).name, "tokenizer")

    def _add_transplant(self, base: Input, tokenizer: Input) -> Output:
        plan, inputs = self.recipe.transplant, {"model": base, "tokenizer": tokenizer}
        if plan.donor:
            inputs["donor"] = Given(plan.donor, weights=True)
        if plan.text:
            inputs |= self.graph.held_out
        elif plan.reads_text:
            inputs["corpus"] = Output("corpus")
        stage = Transplant("transplant", inputs, choices=plan.choices, text=plan.text_source)
        return Output(self.graph.add(stage).name, "model")
