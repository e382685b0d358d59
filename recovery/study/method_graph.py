"""The stages of one method: its leak check, signal, sweep, schedules and runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from data_gen.base.references import found_in
from data_gen.corpus.text import Text
from data_gen.problems import Split
from recovery.posttraining.leaks import Leaks
from recovery.posttraining.method import Method, Variant, label
from recovery.posttraining.stages import Posttrain, Scheduling
from recovery.posttraining.sweep import Choosing
from recovery.stages.stage import Input, Output
from recovery.study.study import Study
from recovery.training.run import derive_seed

Inputs = dict[str, Input]
# From a stage's name and a model, the stage that scores it on validation problems.
Validate = Callable[[str, Input, Method], str]


@dataclass
class MethodGraph:
    study: Study
    name: str
    method: Method
    # The model that each arm starts from.
    starts: Inputs
    budget_tokens: int

    def candidates(self) -> Iterator[tuple[str, Variant, Posttrain]]:
        """For a repair: each trial's name, settings and stage. The best one's model is kept."""
        for variant in self.method.variants:
            varied, inputs = self._schedule(f"0{label(variant)}", variant, self.name, {})
            for rate in self.method.learning_rates:
                name = self.name + f".{rate!r}{label(variant)}" * self._has_trials
                trial = varied.varied({"learning_rates": (rate,)})
                stage = self._train(f"train.{name}", trial, "subject", self.name, inputs)
                yield name, {"learning_rate": rate} | variant, stage

    def runs(self, validate: Validate) -> Iterator[tuple[str, int, Posttrain]]:
        """Each reported run's arm, seed and stage. The caller adds its probes before the next."""
        plan = self.study.recipe.posttraining
        chosen: Inputs = {"rate": self._sweep(validate)} if self._has_trials else {}
        for seed in range(plan.seeds):
            # The first trial's settings stand in until the sweep has chosen.
            method, inputs = self._schedule(str(seed), self.method.variants[0], seed, chosen)
            has_curve = seed < (plan.checkpoint_seeds or plan.seeds)
            kept = plan.checkpoints if has_curve else 0
            for arm in method.arms:
                yield (
                    arm,
                    seed,
                    self._train(f"{self.name}.{arm}.{seed}", method, arm, seed, inputs, kept),
                )

    @property
    def _has_trials(self) -> bool:
        return len(self.method.learning_rates) * len(self.method.variants) > 1

    @cached_property
    def _leaks(self) -> Inputs:
        """The check writes nothing, but as an input it comes before any training."""
        if not (texts := tuple(found_in(self.method, Text))):
            return {}
        validates = self._has_trials or self.study.recipe.repair
        splits: list[Split] = ["probe", "validation"] if validates else ["probe"]
        asked: Inputs = {split: self.study.prompts(split) for split in splits}
        name, screens = f"leaks.{self.name}", self.study.recipe.screens
        inputs = asked | self.study.held_out | self.study.screened(own_problems=False)
        self.study.add(Leaks(name, inputs, texts=texts, screens=screens))
        return {"leaks": Output(name)}

    def _examples(self, seed: int | str) -> dict[str, Any]:
        recipe = self.study.recipe
        return {
            "problems": recipe.problems,
            "wordings": recipe.posttraining.wordings,
            "seed": derive_seed(recipe.seed, "examples", seed),
        }

    @cached_property
    def _signal(self) -> Inputs:
        arms, precision = self.starts, self.study.recipe.compute.precision
        stages = self.method.signal_stages(self.name, arms, self._examples("signal"), precision)
        names = [self.study.add(stage).name for stage in stages]
        return {"signal": Output(names[-1], "signal.json")} if names else {}

    def _schedule(
        self, ending: str, variant: Variant, seed: int | str, chosen: Inputs, share: float = 1
    ) -> tuple[Method, Inputs]:
        """The variant's method, and the inputs of a run on this schedule."""
        recipe, method = self.study.recipe, self.method.varied(variant)
        arms = tuple(arm for arm in method.arms if arm in self.starts)
        tokenizers = {arm: self.study.tokenizers[arm] for arm in arms}
        # Whichever trial is chosen, its text must be at hand.
        reads = any(self.method.varied(one).text_settings for one in self.method.variants)
        if reads:
            tokenizers |= {"original": self.study.tokenizers["comparator"]} | self.study.held_out
        screened = self.study.screened(own_problems=reads) if reads or recipe.problems.file else {}
        stage = Scheduling(
            f"schedule.{self.name}.{ending}",
            tokenizers | screened | self._signal | (chosen if variant else {}),
            method=method,
            method_name=self.name,
            examples=self._examples(seed),
            budget_tokens=method.budget(int(share * self.budget_tokens)),
            only_arms=arms if arms != method.arms else (),
            reading=recipe.reading(derive_seed(recipe.seed, "text", seed)) if reads else None,
            screens=recipe.screens if recipe.problems.file else (),
            variant=variant if self._signal else None,
        )
        return method, chosen | {"schedule": Output(self.study.add(stage).name)}

    def _train(
        self, name: str, method: Method, arm: str, seed: int | str, inputs: Inputs, kept: int = 0
    ) -> Posttrain:
        study, recipe = self.study, self.study.recipe
        stage = Posttrain(
            name,
            {"model": self.starts[arm]} | inputs | self._leaks | study.models_named_in(method),
            method=method,
            lora=recipe.posttraining.lora,
            checkpoints=kept,
            seed=derive_seed(recipe.seed, "posttrain", seed),
            engine=study.engine if method.rollouts else None,
            precision=recipe.compute.precision,
        )
        return study.add(stage)

    def _sweep(self, validate: Validate) -> Output:
        """Trials have a seed of their own, so that the choice favours none of the reported runs."""
        method, shortlist, trials = self.method, self.method.shortlist, []
        share = shortlist.budget_share if shortlist else 1
        for variant in method.variants:
            varied, inputs = self._schedule(f"sweep{label(variant)}", variant, "sweep", {}, share)
            for rate in method.learning_rates:
                trial = varied.varied({"learning_rates": (rate,)})
                trials.append(self._trial(f"{rate!r}{label(variant)}", trial, inputs, validate))
        finalists = shortlist.trials if shortlist else 0
        first = self._choose(
            "shortlist" if finalists > 1 else "rate",
            trials,
            learning_rates=list(method.learning_rates),
            variants=method.variants if method.sweep else None,
            finalists=finalists,
        )
        if finalists < 2:
            return first
        trials = []
        for ending in (f"finalist{place}" for place in range(1, finalists + 1)):
            chosen: Inputs = {"rate": Output(first.stage, f"{ending}.json")}
            varied, inputs = self._schedule(ending, method.variants[0], "sweep", chosen)
            trials.append(self._trial(ending, varied, inputs, validate))
        return self._choose("rate", trials, {"shortlist": first})

    def _trial(self, ending: str, method: Method, inputs: Inputs, validate: Validate) -> Inputs:
        results: Inputs = {}
        for arm in method.arms:
            place = f"{self.name}.{arm}.{ending}"
            stage = self._train(f"sweep.{place}", method, arm, "sweep", inputs).name
            scored = validate(f"validate.{place}", Output(stage, "model"), method)
            results[f"{arm}.training"] = Output(stage, "training.json")
            results[f"{arm}.scores"] = Output(scored, "scores.json")
        return results

    def _choose(
        self, start: str, trials: list[Inputs], more: Inputs | None = None, **settings: Any
    ) -> Output:
        results = {
            f"{n}.{key}": one for n, trial in enumerate(trials) for key, one in trial.items()
        }
        stage = self.study.add(Choosing(f"{start}.{self.name}", results | (more or {}), **settings))
        return Output(stage.name, "rate.json")
