"""From a recipe to its stages, in an order in which they can run."""

from dataclasses import dataclass, field
from typing import Any, Literal

from data_gen.corpus.settings import Source
from data_gen.corpus.shards import HELD_OUT, SUMMARY
from data_gen.items import ProbeSettings
from data_gen.problems import Split
from evals.arms import ARMS
from recovery.posttrain.settings import Grpo, Method
from recovery.recipe.schema import Recipe
from recovery.study import preparing, running_models
from recovery.study.stage import Given, Input, Output, Stage
from recovery.training.run import derive_seed
from recovery.training.settings import Engine

Role = Literal["base", "before", "after", "checkpoint", "rescue"]

_ROLLOUT_KEYS = {"group_size", "spare_tokens", "rollout_limit", "rollout_end"}
# The settings that change what an untrained arm's groups look like.
_SAMPLING_KEYS = _ROLLOUT_KEYS | {"shots", "stem_share", "temperature"}


@dataclass(frozen=True)
class Probed:
    """A model's place in the report."""

    role: Role
    probe: str
    training: str | None = None
    arm: str | None = None
    method: str | None = None
    seed: int | None = None
    checkpoint: int | None = None
    gsm8k: str | None = None


@dataclass
class Study:
    recipe: Recipe
    # For rollouts and long completions.
    engine: Engine
    stages: dict[str, Stage] = field(default_factory=dict)
    models: list[Probed] = field(default_factory=list)
    # Each arm's tokenizer, which is known before the arm is trained.
    tokenizers: dict[str, Input] = field(default_factory=dict)
    probe_engine: Engine = "transformers"

    def add(self, stage: Stage) -> str:
        self.stages[stage.name] = stage
        return stage.name


def build_study(recipe: Recipe, engine: Engine, probe_engine: Engine) -> Study:
    return _Builder(Study(recipe, engine, probe_engine=probe_engine)).build()


class _Builder:
    def __init__(self, study: Study) -> None:
        self.study, self.recipe, self.add = study, study.recipe, study.add
        self.precision = {"precision": self.recipe.compute.precision}
        compute = self.recipe.compute
        is_stochastic = (compute.precision, compute.rounding) == ("bf16", "stochastic")
        self.arithmetic = self.precision | ({"rounding": compute.rounding} if is_stochastic else {})
        self.probe_precision = {"precision": self.recipe.probe_precision}
        self.held_out: dict[str, Input] = {}

    def build(self) -> Study:
        recipe = self.recipe
        self._prompts("probe", recipe.probe)
        base, own, new = self._origins()
        arms: dict[str, Input] = {a: Given(name, True) for a, name in recipe.checkpoints.items()}
        tokenizers: dict[str, Input] = {a: Given(n, False) for a, n in recipe.checkpoints.items()}
        steps = 0 if arms else recipe.pretraining.steps
        if recipe.corpus.sources:
            corpus = self._corpus(
                "corpus", recipe.corpus.sources, steps, own or tokenizers[ARMS[1]]
            )
            self.held_out = {"held_out": Output(corpus, HELD_OUT)}
        if base:
            self._probe("base", base, "base")
        if not arms:
            assert base and own and new
            tokenizers = {"subject": new, "comparator": own}
            arms = {"subject": self._transplant(base, new), "comparator": base}
            for arm in ARMS if steps else ():
                arms[arm] = self._pretrain("pretrain", arm, arms[arm], tokenizers[arm], "corpus")
        for arm in ARMS:
            self._probe(arm, arms[arm], "before", f"pretrain.{arm}" if steps else None, arm=arm)
        for name, method in recipe.methods.items():
            self._method(name, method, arms, tokenizers)
        for exploration in recipe.exploratory.methods if recipe.exploratory else ():
            self._explore(exploration, arms, tokenizers)
        for mix, sources in recipe.rescue_mixes.items():
            assert base and own and new and recipe.rescue
            corpus = self._corpus(f"corpus.{mix}", sources, recipe.rescue.steps, own)
            model = self._pretrain("rescue", mix, self._transplant(base, new), new, corpus)
            self._probe(model.stage, model, "rescue", model.stage, arm="subject", method=mix)
        self.study.tokenizers = tokenizers
        self.study.stages = _preparation_first(self.study.stages)
        return self.study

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
        stage = self.add(Stage("tokenizers", "prepare", preparing.tokenizers, settings))
        own, new = Output(stage, "base"), Output(stage, "new")
        settings = settings | {"seed": recipe.seed}
        self.add(Stage("base", "miniature", running_models.base, settings, {"tokenizer": own}))
        return Output("base", "model"), own, new

    def _prompts(self, split: Split, probe: ProbeSettings) -> None:
        settings = {"problems": self.recipe.problems, "probe": probe, "split": split}
        self.add(Stage(f"prompts.{split}", "prepare", preparing.prompts, settings))

    def _corpus(self, name: str, sources: dict[str, Source], steps: int, tokenizer: Input) -> str:
        recipe = self.recipe
        generates = any(source.generated and not source.path for source in sources.values())
        settings = {
            "sources": sources,
            "screen": recipe.screen if steps else None,
            "steps": steps,
            "step_tokens": recipe.pretraining.step_tokens,
            "held_out_bytes": recipe.corpus.held_out_bytes,
            "seed": recipe.seed,
            "problems": recipe.problems if generates else None,
        }
        # Every model is scored on the first corpus's held-out text, so no later one may have it.
        inputs = {"tokenizer": tokenizer} | self.held_out
        return self.add(Stage(name, "prepare", preparing.corpus, settings, inputs))

    def _transplant(self, base: Input, tokenizer: Input) -> Output:
        plan = self.recipe.transplant
        settings: dict[str, Any] = {"choices": plan.choices}
        inputs = {"model": base, "tokenizer": tokenizer}
        if plan.donor:
            inputs["donor"] = Given(plan.donor, True)
        if plan.text:
            settings["text"] = plan.text_source
            inputs |= self.held_out
        elif plan.method == "focus":
            inputs["corpus"] = Output("corpus")
        self.add(Stage("transplant", "prepare", preparing.transplant, settings, inputs))
        return Output("transplant", "model")

    def _pretrain(
        self, purpose: str, label: str, model: Input, tokenizer: Input, corpus: str
    ) -> Output:
        steps = self.study.stages[corpus].settings["steps"]
        pretraining = self.recipe.pretraining.model_copy(update={"steps": steps})
        size = {"base_tokens": steps * pretraining.step_tokens}
        inputs = {"corpus": Output(corpus), "tokenizer": tokenizer}
        ids = self.add(Stage(f"tokenize.{label}", "prepare", preparing.tokenize, size, inputs))
        seed = derive_seed(self.recipe.seed, "pretrain")
        settings = {"pretraining": pretraining, "seed": seed} | self.arithmetic
        inputs = {"model": model, "ids": Output(ids), "corpus": Output(corpus, SUMMARY)}
        stage = Stage(f"{purpose}.{label}", "pretrain", running_models.pretrain, settings, inputs)
        return Output(self.add(stage), "model")

    def _method(
        self, name: str, method: Method, arms: dict[str, Input], tokenizers: dict[str, Input]
    ) -> None:
        plan = self.recipe.posttraining
        # What a schedule reads: both tokenizers, and any choice of strata.
        sources = tokenizers | self._signal(name, method, arms)
        has_trials = len(method.learning_rates) * len(method.variants) > 1
        rate = self._sweep(name, method, arms, sources) if has_trials else {}
        # The first trial's settings stand in until the sweep has chosen.
        variant = method.variants[0]
        method = method.varied(variant)
        for seed in range(plan.seeds):
            label, chosen = f"schedule.{name}.{seed}", rate if variant else {}
            schedule = self._schedule(label, name, method, seed, sources | chosen, variant)
            for arm in ARMS:
                inputs = {"model": arms[arm], "schedule": schedule} | rate
                stage = self._posttrain(
                    f"{name}.{arm}.{seed}", method, seed, inputs, plan.checkpoints
                )
                place: dict[str, Any] = {"arm": arm, "method": name, "seed": seed}
                self._probe(stage, Output(stage, "model"), "after", stage, **place)
                for number in range(1, plan.checkpoints + 1):
                    model, label = (
                        Output(stage, f"checkpoints/{number}"),
                        f"{stage}.checkpoint{number}",
                    )
                    self._probe(label, model, "checkpoint", stage, checkpoint=number, **place)

    def _signal(self, name: str, method: Method, arms: dict[str, Input]) -> dict[str, Input]:
        if not (isinstance(method, Grpo) and method.signal_groups):
            return {}
        sampled: dict[str, Input] = {}
        for index, variant in enumerate(method.variants):
            trial = method.varied(variant)
            examples = self._examples(trial.shots, trial.stem_share, "signal")
            settings = self.precision | {
                "count": trial.signal_groups,
                "examples": examples | {"split": "validation"},
                "rollouts": trial.model_dump(include=_ROLLOUT_KEYS),
                "temperature": trial.temperature,
            }
            label = _label({key: variant[key] for key in variant if key in _SAMPLING_KEYS})
            for arm in ARMS:
                work, inputs = running_models.groups, {"model": arms[arm]}
                stage = self.add(
                    Stage(f"groups.{name}.{arm}{label}", "probe", work, settings, inputs)
                )
                sampled[f"{index}.{arm}"] = Output(stage, "groups.jsonl")
        settings = {"method": name, "variants": method.variants, "least_mixed": method.least_mixed}
        stage = self.add(Stage(f"signal.{name}", "prepare", preparing.signal, settings, sampled))
        return {"signal": Output(stage, "signal.json")}

    def _sweep(
        self, name: str, method: Method, arms: dict[str, Input], sources: dict[str, Input]
    ) -> dict[str, Input]:
        """Trials have a seed of their own, so that the choice favours none of the reported runs."""
        items = self.recipe.posttraining.validation_items
        self._prompts("validation", self.recipe.probe.model_copy(update={"items": items}))
        share = method.shortlist.budget_share if method.shortlist else 1
        trials = []
        for variant in method.variants:
            label = _label(variant)
            schedule = self._schedule(
                f"schedule.{name}.sweep{label}",
                name,
                method.varied(variant),
                "sweep",
                sources,
                variant,
                share,
            )
            for rate in method.learning_rates:
                trial = method.varied(variant | {"learning_rates": (rate,)})
                trials.append(
                    self._trial(name, f"{rate!r}{label}", trial, arms, {"schedule": schedule})
                )
        settings: dict[str, Any] = {"learning_rates": list(method.learning_rates)}
        settings |= {"variants": method.variants} if method.sweep else {}
        if not method.shortlist:
            return {"rate": self._choose(f"rate.{name}", settings, trials)}
        settings["finalists"] = method.shortlist.trials
        if method.shortlist.trials == 1:
            return {"rate": self._choose(f"rate.{name}", settings, trials)}
        shortlist, trials = self._choose(f"shortlist.{name}", settings, trials), []
        first = method.variants[0]
        for place in range(1, method.shortlist.trials + 1):
            label, trial = f"finalist{place}", method.varied(first)
            chosen: dict[str, Input] = {"rate": Output(shortlist.stage, f"{label}.json")}
            schedule = self._schedule(
                f"schedule.{name}.{label}",
                name,
                trial,
                "sweep",
                sources | (chosen if first else {}),
                first,
            )
            trials.append(self._trial(name, label, trial, arms, chosen | {"schedule": schedule}))
        return {"rate": self._choose(f"rate.{name}", {}, trials, shortlist=shortlist)}

    def _trial(
        self, name: str, label: str, trial: Method, arms: dict[str, Input], inputs: dict[str, Input]
    ) -> dict[str, Input]:
        results: dict[str, Input] = {}
        for arm in ARMS:
            place = f"{name}.{arm}.{label}"
            stage = self._posttrain(
                f"sweep.{place}", trial, "sweep", {"model": arms[arm]} | inputs, 0
            )
            validation = self._score(f"validate.{place}", Output(stage, "model"), "validation", {})
            results[f"{arm}.training"] = Output(stage, "training.json")
            results[f"{arm}.scores"] = Output(validation, "scores.json")
        return results

    def _choose(
        self, name: str, settings: dict[str, Any], trials: list[dict[str, Input]], **more: Input
    ) -> Output:
        results = {
            f"{n}.{key}": one for n, trial in enumerate(trials) for key, one in trial.items()
        }
        self.add(Stage(name, "prepare", preparing.choose_rate, settings, results | more))
        return Output(name, "rate.json")

    def _schedule(
        self,
        stage: str,
        name: str,
        method: Method,
        seed: int | str,
        inputs: dict[str, Input],
        variant: dict[str, Any],
        budget_share: float = 1,
    ) -> Output:
        recipe = self.recipe
        settings = {
            "method": name,
            "budget_tokens": int(budget_share * recipe.posttraining.budget_tokens),
            "problems_per_step": method.problems_per_step,
            "rollouts": method.model_dump(include=_ROLLOUT_KEYS)
            if isinstance(method, Grpo)
            else None,
            "examples": self._examples(method.shots, method.stem_share, seed),
        }
        if recipe.problems.file:
            settings["screen"] = recipe.screen
        if "signal" in inputs:
            settings["variant"] = variant
        return Output(self.add(Stage(stage, "prepare", preparing.schedule, settings, inputs)))

    def _examples(self, shots: int, stem_share: float, seed: int | str) -> dict[str, Any]:
        return {
            "problems": self.recipe.problems,
            "shots": shots,
            "wordings": self.recipe.posttraining.wordings,
            "stem_share": stem_share,
            "seed": derive_seed(self.recipe.seed, "examples", seed),
        }

    def _explore(self, name: str, arms: dict[str, Input], tokenizers: dict[str, Input]) -> None:
        recipe, plan = self.recipe, self.recipe.exploratory
        assert plan is not None
        shared = {"method": name, "problems": recipe.problems}
        scoring = shared | {"completion_bytes": recipe.probe.completion_bytes}
        for seed in range(recipe.posttraining.seeds):
            sizes = {
                "method": name,
                "budget_tokens": recipe.posttraining.budget_tokens,
                "problems_per_step": plan.problems_per_step,
                "examples": self._examples(plan.shots, 0, seed),
            }
            work = running_models.exploratory("schedule")
            schedule = self.add(
                Stage(f"schedule.{name}.{seed}", "prepare", work, sizes, tokenizers)
            )
            training = (
                shared
                | self.precision
                | {
                    "exploratory": plan.model_dump(exclude={"methods"}),
                    "seed": derive_seed(recipe.seed, "posttrain", seed),
                }
            )
            for arm in ARMS:
                inputs = {"model": arms[arm], "schedule": Output(schedule)}
                work = running_models.exploratory("fit")
                stage = self.add(Stage(f"{name}.{arm}.{seed}", "explore", work, training, inputs))
                inputs = {
                    "model": Output(stage, "model"),
                    "prompts": Output("prompts.probe", "prompts.jsonl"),
                }
                work = running_models.exploratory("probe")
                probe = self.add(Stage(f"probe.{stage}", "probe", work, scoring, inputs))
                self.study.models.append(Probed("after", probe, stage, arm, name, seed))

    def _posttrain(
        self, name: str, method: Method, seed: int | str, inputs: dict[str, Input], checkpoints: int
    ) -> str:
        settings = self.arithmetic | {
            "method": method,
            "lora": self.recipe.posttraining.lora,
            "checkpoints": checkpoints,
            "seed": derive_seed(self.recipe.seed, "posttrain", seed),
            **({"engine": self.study.engine} if isinstance(method, Grpo) else {}),
        }
        return self.add(Stage(name, "posttrain", running_models.posttrain, settings, inputs))

    def _probe(
        self, label: str, model: Input, role: Role, training: str | None = None, **place: Any
    ) -> None:
        held_out = {} if role == "checkpoint" else self.held_out
        stage = self._score(f"probe.{label}", model, "probe", held_out)
        gsm8k = None if role == "checkpoint" else self._gsm8k(label, model)
        self.study.models.append(Probed(role, stage, training, gsm8k=gsm8k, **place))

    def _gsm8k(self, label: str, model: Input) -> str | None:
        if (gsm8k := self.recipe.gsm8k) is None:
            return None
        splits = {name: gsm8k.split(name) for name in ("train", "test")}
        asked = splits | gsm8k.model_dump(include={"items", "shots"})
        questions = self.add(Stage("prompts.gsm8k", "prepare", preparing.questions, asked))
        settings = self.probe_precision | {
            "completion_bytes": gsm8k.completion_bytes,
            "engine": self.study.engine,
        }
        inputs = {"model": model, "prompts": Output(questions, "questions.json")}
        return self.add(Stage(f"gsm8k.{label}", "probe", running_models.gsm8k, settings, inputs))

    def _score(self, name: str, model: Input, split: Split, held_out: dict[str, Input]) -> str:
        settings = self.probe_precision | {
            "completion_bytes": self.recipe.probe.completion_bytes,
            "sequence_length": self.recipe.pretraining.sequence_length,
            "engine": self.study.probe_engine,
        }
        inputs = {"model": model, "prompts": Output(f"prompts.{split}", "prompts.jsonl")} | held_out
        return self.add(Stage(name, "probe", running_models.probe, settings, inputs))


def _label(variant: dict[str, Any]) -> str:
    return "".join(f".{key}={value}" for key, value in variant.items())


def _preparation_first(stages: dict[str, Stage]) -> dict[str, Stage]:
    early: dict[str, Stage] = {}
    for name, stage in stages.items():
        if stage.kind == "prepare" and all(need in early for need in stage.needs):
            early[name] = stage
    return early | stages
