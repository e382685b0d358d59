"""The recipe: everything that defines a study. docs/recipes.md describes each key."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, create_model, model_validator

from data_gen.base.errors import InputError
from data_gen.base.settings import Count, RunName, Settings
from data_gen.corpus.settings import Screen, Source
from data_gen.items import ProbeSettings
from data_gen.passages import Reading
from data_gen.problems import ProblemSettings
from evals.arms import ARMS
from evals.stats.settings import AnalysisSettings
from recovery.arms.extension.settings import Extension
from recovery.arms.settings import Miniature, Pretraining
from recovery.arms.transplant.settings import TransplantSettings
from recovery.posttraining.method import Method
from recovery.posttraining.settings import Posttraining
from recovery.recipe import registry
from recovery.scoring.endpoint import Endpoint
from recovery.training.settings import Compute, Parts, Precision

# These run only where they are listed, so a recipe can keep their sections and leave one out.
_STANDARD = Posttraining().methods
# It ends the names of its stages.
VariantName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")]


class Arm(Settings):
    checkpoint: str | None = Field(None, min_length=1)


class Arms(Settings):
    subject: Arm = Arm()
    comparator: Arm = Arm()


class Corpus(Settings):
    sources: dict[str, Source] = Field(default_factory=dict)
    held_out_bytes: Count = Field(200_000, ge=0)
    screen: Screen | None = None


class Rescue(Settings):
    steps: Count = Field(ge=1)
    math_share: float = Field(0.3, gt=0, lt=1)
    sources: dict[str, Source] = Field(min_length=1)


class Repair(Settings):
    """In the place of the two arms: one swapped model, whose original is `base`."""

    model: str = Field(min_length=1)
    # The methods in their order, each with its share of the budget. A share of 0 leaves one out.
    phases: dict[str, Annotated[float, Field(ge=0)]]
    # By language, text to measure on. Otherwise some is held out of `corpus.sources`.
    held_out: dict[str, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)


class Recipe(Settings):
    """`recipe_class` adds a section for each method and endpoint."""

    name: RunName
    note: str = ""
    seed: int = Field(0, ge=0)
    base: str | None = Field(None, min_length=1)
    tokenizer: str | None = Field(None, min_length=1)
    extension: Extension | None = None
    miniature: Miniature | None = None
    arms: Arms = Arms()
    transplant: TransplantSettings = TransplantSettings()
    corpus: Corpus = Corpus()
    pretraining: Pretraining = Pretraining()
    rescue: Rescue | None = None
    problems: ProblemSettings = ProblemSettings()
    probe: ProbeSettings = ProbeSettings()
    posttraining: Posttraining = Posttraining()
    analysis: AnalysisSettings = AnalysisSettings()
    compute: Compute = Compute()
    repair: Repair | None = None
    # By name, dotted keys with other values.
    variants: dict[VariantName, dict[str, Any]] = Field(default_factory=dict)

    @property
    def given_models(self) -> list[str]:
        """Those of the user's that are trained, or that an arm is made from."""
        swapped = self.repair.model if self.repair else None
        return list(filter(None, (self.base, swapped, *self.given_arms.values())))

    def reading(self, seed: int) -> Reading:
        plan, sources = self.posttraining, self.corpus.sources
        return Reading(
            sources=sources,
            screens=self.screens,
            passage_bytes=plan.passage_bytes,
            chats=plan.chats,
            chat_share=plan.chat_share if plan.chats else 0,
            problems=self.problems if any(one.is_generated for one in sources.values()) else None,
            seed=seed,
        )

    @property
    def given_arms(self) -> dict[str, str]:
        """The arms that exist already."""
        return {name: arm.checkpoint for name, arm in self.arms if arm.checkpoint}

    @property
    def method_sections(self) -> dict[str, Any]:
        """The listed ones, then any other that the recipe has a section for."""
        if self.repair:
            return {
                name: getattr(self, name) for name, share in self.repair.phases.items() if share
            }
        given = [name for name, one in self if hasattr(one, "named") and name not in _STANDARD]
        return {name: getattr(self, name) for name in (*self.posttraining.methods, *given)}

    @property
    def methods(self) -> dict[str, Method]:
        named = [one.named(name, self.problems) for name, one in self.method_sections.items()]
        return {name: method for some in named for name, method in some.items()}

    @property
    def judged_methods(self) -> list[str]:
        names = () if self.repair else self.posttraining.methods
        listed = {n: m for n, m in self.methods.items() if n in names}
        return [name for name, method in listed.items() if method.judged and method.arms == ARMS]

    @property
    def endpoints(self) -> dict[str, Endpoint]:
        return {name: one for name, one in self if isinstance(one, Endpoint)}

    @property
    def probe_precision(self) -> Precision:
        """One for all models. bf16 would round away most of a merged adapter or trained tables."""
        loras = filter(None, (self.pretraining.lora, self.posttraining.lora))
        is_merged = self.repair or self.compute.engine == "vllm"
        needs_fp32 = any(is_merged or lora.train_embeddings for lora in loras)
        return "fp32" if needs_fp32 else self.compute.precision

    @property
    def rounds_merged_adapters(self) -> bool:
        """Whether vLLM would, if it ran in the precision of training."""
        return bool(self.posttraining.lora) and self.compute.precision == "bf16"

    @property
    def screens(self) -> tuple[Screen, ...]:
        """The data sets that a study is scored on, and any other that it names."""
        screens = (self.corpus.screen, *(one.screen for one in self.endpoints.values()))
        return tuple(dict.fromkeys(filter(None, screens)))

    @property
    def rescue_pretraining(self) -> Pretraining:
        """Where the arms are adapters, every cure trains an adapter of one size upon them."""
        assert self.rescue
        lora = self.pretraining.lora and self.posttraining.lora
        return self.pretraining.model_copy(update={"steps": self.rescue.steps, "lora": lora})

    @property
    def rescue_mixes(self) -> dict[Literal["without_math", "with_math"], dict[str, Source]]:
        if self.rescue is None:
            return {}
        text, share = self.corpus.sources, self.rescue.math_share
        with_math = _rescaled(text, 1 - share) | _rescaled(self.rescue.sources, share)
        return {"without_math": text, "with_math": with_math}

    @model_validator(mode="before")
    @classmethod
    def _listed_methods_need_no_section(cls, values: Any) -> Any:
        unset = [n for n in _listed(values) if n in cls.model_fields and values.get(n) is None]
        return values | {
            name: {} for name in unset if name in registry.entries() and name not in _STANDARD
        }

    @model_validator(mode="before")
    @classmethod
    def _a_repair_has_one_seed(cls, values: Any) -> Any:
        plan = values.get("posttraining") or {}
        if not (values.get("repair") and isinstance(plan, dict)):
            return values
        return values | {"posttraining": {"seeds": 1} | plan}

    @model_validator(mode="after")
    def _check_parts_fit(self) -> Self:
        if self.miniature and (self.base or self.tokenizer):
            raise ValueError(
                "miniature makes its own base and tokenizer; set miniature to null to use yours"
            )
        if self.miniature and (self.extension or self.problems.chat):
            raise ValueError("the miniature has no chat template, and makes its own new tokenizer")
        if self.extension and (self.tokenizer or not self.base):
            raise ValueError(
                "extension grows the tokenizer of base; set base, and tokenizer to null"
            )
        if len(self.given_arms) == 1:
            raise ValueError(
                "give a checkpoint for both arms or for neither: an arm that is built here "
                "would not be matched to one that was trained elsewhere"
            )
        builds = not (self.given_arms or self.repair)
        if builds and not self.miniature and not (self.base and (self.tokenizer or self.extension)):
            raise ValueError("base and tokenizer are both needed to build the transplant")
        if self.extension and not builds:
            raise ValueError("both arms are given, so nothing would use extension; set it to null")
        pretrains = (not self.given_arms and self.pretraining.steps) or self.rescue
        if pretrains and not self.corpus.sources:
            raise ValueError("corpus.sources is empty, so there is no text to pretrain on")
        has_corpus = not self.given_arms and self.pretraining.steps
        if self.extension and not (self.extension.text or has_corpus):
            raise ValueError("no arm is pretrained here, so extension has no text; set its text")
        has_text = self.transplant.text or has_corpus
        if builds and self.transplant.method == "focus" and not has_text:
            raise ValueError("no arm is pretrained here, so focus has no text; set transplant.text")
        for name in (*self.posttraining.methods, *(self.repair.phases if self.repair else ())):
            if not hasattr(getattr(self, name, None), "named"):
                known = [
                    n for n, (e, *_) in registry.entries().items() if e.group == registry.METHODS
                ]
                raise ValueError(
                    f"{'repair.phases' if self.repair else 'posttraining.methods'} lists {name!r}. "
                    f"The methods are: {', '.join(known)}"
                )
        if len(self.methods) < sum(
            len(s.named(n, self.problems)) for n, s in self.method_sections.items()
        ):
            raise ValueError("two of the methods have one name")
        has_rollouts = any(one.rollouts for one in self.methods.values())
        if self.compute.engine == "vllm" and has_rollouts and self.rounds_merged_adapters:
            raise ValueError(
                "in bf16, vLLM would round away most of what LoRA learns in GRPO; set "
                "compute.engine to transformers, or posttraining.lora to null"
            )
        if self.analysis.reference == "measured" and not self.rescue:
            raise ValueError("analysis.reference is measured, but there is no rescue to measure it")
        if self.rescue and (both := set(self.rescue.sources) & set(self.corpus.sources)):
            raise ValueError(f"{min(both)!r} is in both corpus.sources and rescue.sources")
        return self

    @model_validator(mode="after")
    def _check_methods_fit(self) -> Self:
        plan = self.pretraining
        if plan.lora and plan.untie:
            raise ValueError("LoRA cannot be merged into an untied head; unset pretraining.untie")
        if plan.lora and plan.needs_tables and not plan.lora.train_embeddings:
            raise ValueError("pretraining trains the tables; set lora.train_embeddings too")
        for name, method in self.methods.items():
            trials = [method.varied(one) for one in method.variants]
            if not self.corpus.sources and any(one.text_settings for one in trials):
                raise ValueError(f"{name} reads text, but corpus.sources is empty")
            if self.posttraining.lora and any(getattr(one, "untie", False) for one in trials):
                raise ValueError(f"LoRA cannot be merged into an untied head; unset {name}.untie")
            if (lora := self.posttraining.lora) and not lora.train_embeddings:
                parts: list[Any] = [one for one in trials if isinstance(one, Parts)]
                if any(one.needs_tables for one in parts):
                    raise ValueError(f"{name} trains the tables; set lora.train_embeddings too")
            if self.pretraining.lora and not (self.posttraining.lora and method.takes_lora):
                raise ValueError(
                    f"pretraining.lora makes the arms adapters, but {name} trains full weights; "
                    "set posttraining.lora and take only methods that use it, or pretrain without"
                )
            if name in self.rescue_mixes:
                raise ValueError(f"{name} is the name of recovery pretraining; rename the method")
            if self.repair and (method.shortlist or not method.is_plain):
                raise ValueError(f"{name}: a repair takes no shortlist, and only plain models")
        if self.repair:
            keys = ("tokenizer", "extension", "miniature", "rescue", "variants", "given_arms")
            if taken := [key.removeprefix("given_") for key in keys if getattr(self, key)]:
                raise ValueError(f"a repair has no {taken[0]}; leave it out")
            if (
                self.pretraining.steps
                or self.posttraining.seeds > 1
                or self.posttraining.checkpoints
            ):
                raise ValueError("a repair has no pretraining, no checkpoints and one seed")
            if not (self.base and self.corpus.sources and self.methods):
                raise ValueError("a repair needs base (the original), corpus.sources and a phase")
        return self


def recipe_class(values: Mapping[str, Any] = {}) -> type[Recipe]:
    """With the shipped sections, and those of other packages that these values name."""
    named = [name for name in (*values, *_listed(values)) if name in registry.entries()]
    if clashing := [
        name for name in _listed(values) if name in named and name in Recipe.model_fields
    ]:
        raise InputError(
            f"a method cannot be named {clashing[0]!r}, which is a key of every recipe"
        )
    names = dict.fromkeys((*registry.shipped_names(), *named))
    return _with_sections(tuple(name for name in names if name not in Recipe.model_fields))


@cache
def _with_sections(names: tuple[str, ...]) -> type[Recipe]:
    classes = {name: registry.section_class(name) for name in names}
    sections: dict[str, Any] = {
        name: (one, one()) if name in _STANDARD else (one | None, None)
        for name, one in classes.items()
    }
    for name in classes.keys() - registry.shipped_names():
        sections[name] = Annotated[sections[name][0], AfterValidator(_with_defaults_read)], None
    return create_model("Recipe", __base__=Recipe, **sections)


def _with_defaults_read(section: Settings | None) -> Settings | None:
    """pydantic leaves a default as it is written, so that a `Text` would stay a plain string."""
    return section and section.model_validate(section.model_dump(by_alias=True, warnings=False))


def _listed(values: Mapping[str, Any]) -> list[str]:
    """posttraining.methods, or a repair's phases, before anything is checked."""
    if isinstance(repair := values.get("repair"), dict) and isinstance(repair.get("phases"), dict):
        return [name for name in repair["phases"] if isinstance(name, str)]
    section = values.get("posttraining")
    listed = section.get("methods") if isinstance(section, dict) else None
    return [
        n for n in (listed if isinstance(listed, list | tuple) else [listed]) if isinstance(n, str)
    ]


def _rescaled(sources: dict[str, Source], total: float) -> dict[str, Source]:
    scale = total / sum(source.share for source in sources.values())
    return {
        name: source.model_copy(update={"share": source.share * scale})
        for name, source in sources.items()
    }
