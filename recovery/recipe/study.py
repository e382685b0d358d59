"""The recipe of a study: two arms, the cures that are compared on them, and the analysis."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from data_gen.base.settings import Count, Settings
from data_gen.corpus.settings import Source
from evals.run_folder.rescue import MIXES
from evals.stats.settings import AnalysisSettings
from recovery.arms.extension.settings import Extension
from recovery.arms.settings import Miniature, Pretraining
from recovery.arms.transplant.settings import TransplantSettings
from recovery.cures.cure import Cure
from recovery.cures.settings import StudyPosttraining
from recovery.recipe import registry
from recovery.recipe.shared import Recipe, Shares, check_layers, steps_with_a_share, unknown_step
from recovery.training.settings import Lora

# The name of a cure or a variant becomes part of the names of its stages.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")]


class Arm(Settings):
    checkpoint: str | None = Field(None, min_length=1)
    """An arm that exists already, as a folder or a hub id. Give both arms or neither. Nothing is
    then transplanted or pretrained, and `base` may be null."""


class Arms(Settings):
    subject: Arm = Arm()
    """The arm with the new tokenizer."""

    comparator: Arm = Arm()
    """The arm that keeps the base's own tokenizer."""


class Rescue(Settings):
    steps: Count = Field(ge=1)
    """The updates for each arm and mix. They take the other settings of `pretraining`."""

    math_share: float = Field(0.3, gt=0, lt=1)
    """The part of math and code in the mix that has them. `corpus.sources` fills the rest."""

    sources: dict[str, Source] = Field(min_length=1)
    """The math and code, with shares that are relative to each other."""


class StudyRecipe(Recipe):
    # These run only where they are listed, so a recipe can keep their sections and leave one out.
    standard_steps = StudyPosttraining().methods

    posttraining: StudyPosttraining = StudyPosttraining()
    """The budget, the seeds, and the cures that the verdict covers."""

    tokenizer: str | None = Field(None, min_length=1)
    """The new tokenizer: a folder, a `tokenizer.json` or a hub id."""

    extension: Extension | None = None
    """In the place of `tokenizer`, this adds tokens to the base's own."""

    miniature: Miniature | None = None
    """In the place of `base` and `tokenizer`, this trains tiny ones on generated text."""

    arms: Arms = Arms()
    """Models to start from, in the place of those that the study would make."""

    transplant: TransplantSettings = TransplantSettings()
    """How the base is given the new tokenizer."""

    pretraining: Pretraining = Pretraining()
    """Both arms first read the same text, so that the subject can settle in."""

    rescue: Rescue | None = None
    """It adds recovery pretraining: both arms read more text, with and without math."""

    cures: dict[Name, Shares] = Field(default_factory=dict)
    """Named chains of steps, such as `{warm: {sft: 0.3, grpo: 0.7}}`: the steps in their order,
    each with its share of the budget. A step takes the settings of its own section."""

    analysis: AnalysisSettings = AnalysisSettings()
    """The reference share and the other rules of the verdict."""

    variants: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    """Named changes to the study, each as dotted keys with other values. They are compared within
    its report."""

    @classmethod
    def steps_named_in(cls, values: Mapping[str, Any]) -> list[str]:
        plan, cures = values.get("posttraining"), values.get("cures")
        listed = plan.get("methods") if isinstance(plan, dict) else None
        names = list(listed) if isinstance(listed, list | tuple) else [listed]
        for shares in cures.values() if isinstance(cures, dict) else ():
            names += steps_with_a_share(shares)
        return [name for name in names if isinstance(name, str)]

    @property
    def all_cures(self) -> dict[str, Cure]:
        """The listed ones come first, then the steps that only have a section, then the chains."""
        chains = {name: self._named_chain(name) for name in self.cures}
        found: dict[str, Cure] = {}
        for name in self.posttraining.methods:
            if name not in chains and name not in self.step_sections:
                raise ValueError(unknown_step("posttraining.methods", name))
            found |= {name: chains[name]} if name in chains else self._single_cures(name)
        # The section of a chain's step is there for the chain, unless it is also listed.
        chained = {name for shares in self.cures.values() for name in shares}
        for section in self.step_sections:
            if section not in self.standard_steps:
                singles = self._single_cures(section).items()
                found |= {name: cure for name, cure in singles if name not in chained}
        return found | chains

    @property
    def judged_cures(self) -> list[str]:
        """List the cures that the verdict covers."""
        listed = (name for name in self.all_cures if name in self.posttraining.methods)
        return [name for name in listed if self.can_judge(name)]

    def can_judge(self, name: str) -> bool:
        """Say whether listing a cure puts it into the verdict. A chain only has to be matched."""
        cure = self.all_cures[name]
        return cure.is_matched and (name in self.cures or cure.steps[name].judged)

    @property
    def given_arms(self) -> dict[str, str]:
        """Return the checkpoints of arms that exist already."""
        return {name: arm.checkpoint for name, arm in self.arms if arm.checkpoint}

    @property
    def given_models(self) -> list[str]:
        return list(filter(None, (self.base, *self.given_arms.values())))

    @property
    def shaping_model(self) -> str:
        return self.given_arms.get("comparator") or self.base or ""

    @property
    def built_architecture(self) -> dict[str, Any] | None:
        return self.miniature.architecture if self.miniature else None

    @property
    def loras(self) -> list[Lora]:
        return list(filter(None, (self.pretraining.lora, self.posttraining.lora)))

    @property
    def rescue_pretraining(self) -> Pretraining:
        """Where the arms are adapters, every cure trains an adapter of one size upon them."""
        assert self.rescue
        lora = self.pretraining.lora and self.posttraining.lora
        return self.pretraining.model_copy(update={"steps": self.rescue.steps, "lora": lora})

    @property
    def rescue_mixes(self) -> dict[str, dict[str, Source]]:
        if self.rescue is None:
            return {}
        text, share = self.corpus.sources, self.rescue.math_share
        with_math = _rescaled(text, 1 - share) | _rescaled(self.rescue.sources, share)
        return dict(zip(MIXES, (text, with_math), strict=True))

    def _single_cures(self, section: str) -> dict[str, Cure]:
        return {name: Cure.of_one(name, step) for name, step in self.steps_in(section).items()}

    def _named_chain(self, name: str) -> Cure:
        cure = self.chain(self.cures[name], f"cures.{name}")
        *earlier, _ = cure.steps.items()
        for step_name, step in earlier:
            if step.parts.notation:
                raise ValueError(f"cures.{name}: {step_name} leaves no plain model, so put it last")
        if cure.merges_adapter and self.rounds_merged_adapters:
            raise ValueError(
                f"cures.{name}: a step on the full weights follows one with LoRA, whose changes "
                "bf16 would round away. Put that step first, or set compute.precision to fp32"
            )
        return cure

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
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
        can_build = self.miniature or (self.base and (self.tokenizer or self.extension))
        if not (self.given_arms or can_build):
            raise ValueError("base and tokenizer are both needed to build the transplant")
        if self.extension and self.given_arms:
            raise ValueError("both arms are given, so nothing would use extension; set it to null")
        return self

    @model_validator(mode="after")
    def _check_text(self) -> Self:
        pretrains = not self.given_arms and self.pretraining.steps
        if (pretrains or self.rescue) and not self.corpus.sources:
            raise ValueError("corpus.sources is empty, so there is no text to pretrain on")
        if self.extension and not (self.extension.text or pretrains):
            raise ValueError("no arm is pretrained here, so extension has no text; set its text")
        has_text = self.given_arms or self.transplant.text or pretrains
        if self.transplant.reads_text and not has_text:
            raise ValueError(
                f"no arm is pretrained here, so {self.transplant.method} has no text; "
                "set transplant.text"
            )
        if self.analysis.reference == "measured" and not self.rescue:
            raise ValueError("analysis.reference is measured, but there is no rescue to measure it")
        if self.rescue and (both := set(self.rescue.sources) & set(self.corpus.sources)):
            raise ValueError(f"{min(both)!r} is in both corpus.sources and rescue.sources")
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        steps = [name for section in self.step_sections for name in self.steps_in(section)]
        if len(set(steps)) < len(steps):
            raise ValueError("two of the methods have one name")
        taken = {*steps, *type(self).model_fields, *registry.entries(), *registry.RESERVED}
        if clashing := sorted(taken & self.cures.keys()):
            raise ValueError(f"cures.{clashing[0]}: that name is taken. Give the cure another")
        return self

    @model_validator(mode="after")
    def _check_adapters(self) -> Self:
        check_layers("pretraining", self.pretraining, self.pretraining.lora)
        for cure in self.all_cures.values() if self.pretraining.lora else ():
            for name, step in cure.steps.items():
                if not (self.posttraining.lora and step.parts.takes_lora):
                    raise ValueError(
                        f"pretraining.lora makes the arms adapters, but {name} trains full "
                        "weights; set posttraining.lora and take only methods that use it, or "
                        "pretrain without"
                    )
        return self


def _rescaled(sources: dict[str, Source], total: float) -> dict[str, Source]:
    scale = total / sum(source.share for source in sources.values())
    return {
        name: source.model_copy(update={"share": source.share * scale})
        for name, source in sources.items()
    }
