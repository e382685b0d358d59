"""The recipe: everything that defines a study. docs/recipes.md describes each key."""

from typing import Literal, Self

from pydantic import Field, model_validator

from data_gen.corpus.settings import Screen, Source
from data_gen.gsm8k import Gsm8kSettings
from data_gen.items import ProbeSettings
from data_gen.problems import ProblemSettings
from data_gen.settings import Count, RunName, Settings
from evals.stats.settings import AnalysisSettings
from recovery.arms.settings import Miniature, Pretraining
from recovery.arms.transplant.settings import TransplantSettings
from recovery.posttrain.settings import Exploratory, Grpo, Method, Posttraining, Sft
from recovery.training.settings import Compute, Precision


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


class Recipe(Settings):
    name: RunName
    note: str = ""
    seed: int = Field(0, ge=0)
    base: str | None = Field(None, min_length=1)
    tokenizer: str | None = Field(None, min_length=1)
    miniature: Miniature | None = None
    arms: Arms = Arms()
    transplant: TransplantSettings = TransplantSettings()
    corpus: Corpus = Corpus()
    pretraining: Pretraining = Pretraining()
    rescue: Rescue | None = None
    problems: ProblemSettings = ProblemSettings()
    probe: ProbeSettings = ProbeSettings()
    gsm8k: Gsm8kSettings | None = None
    posttraining: Posttraining = Posttraining()
    sft: Sft = Sft()
    grpo: Grpo = Grpo()
    exploratory: Exploratory | None = None
    analysis: AnalysisSettings = AnalysisSettings()
    compute: Compute = Compute()

    @property
    def checkpoints(self) -> dict[str, str]:
        """The arms that exist already."""
        return {name: arm.checkpoint for name, arm in self.arms if arm.checkpoint}

    @property
    def methods(self) -> dict[str, Method]:
        return {name: getattr(self, name) for name in self.posttraining.methods}

    @property
    def probe_precision(self) -> Precision:
        """bf16 would round most of a merged adapter's small changes back to the arm's weights."""
        return "fp32" if self.posttraining.lora else self.compute.precision

    @property
    def allows_vllm(self) -> bool:
        """vLLM draws rollouts from merged weights, in the precision of training."""
        return "grpo" not in self.methods or self.probe_precision == self.compute.precision

    @property
    def screen(self) -> Screen | None:
        """A study that is scored on GSM8K is screened against it, unless it names other texts."""
        return self.corpus.screen or (self.gsm8k.split("train", "test") if self.gsm8k else None)

    @property
    def rescue_mixes(self) -> dict[Literal["without_math", "with_math"], dict[str, Source]]:
        if self.rescue is None:
            return {}
        text, share = self.corpus.sources, self.rescue.math_share
        with_math = _rescaled(text, 1 - share) | _rescaled(self.rescue.sources, share)
        return {"without_math": text, "with_math": with_math}

    @model_validator(mode="after")
    def _check_parts_fit(self) -> Self:
        if self.miniature and (self.base or self.tokenizer):
            raise ValueError(
                "miniature makes its own base and tokenizer; set miniature to null to use yours"
            )
        if len(self.checkpoints) == 1:
            raise ValueError(
                "give a checkpoint for both arms or for neither: an arm that is built here "
                "would not be matched to one that was trained elsewhere"
            )
        builds = not self.checkpoints or self.rescue
        if builds and not self.miniature and not (self.base and self.tokenizer):
            raise ValueError("base and tokenizer are both needed to build the transplant")
        pretrains = (not self.checkpoints and self.pretraining.steps) or self.rescue
        if pretrains and not self.corpus.sources:
            raise ValueError("corpus.sources is empty, so there is no text to pretrain on")
        has_text = self.transplant.text or (not self.checkpoints and self.pretraining.steps)
        if builds and self.transplant.method == "focus" and not has_text:
            raise ValueError("no arm is pretrained here, so focus has no text; set transplant.text")
        if self.exploratory and self.problems.file:
            raise ValueError("exploratory methods need the generated problems; drop problems.file")
        if self.compute.engine == "vllm" and not self.allows_vllm:
            raise ValueError(
                "in bf16, vLLM would round away most of what LoRA learns in GRPO; set "
                "compute.engine to transformers, or posttraining.lora to null"
            )
        if self.rescue and (both := set(self.rescue.sources) & set(self.corpus.sources)):
            raise ValueError(f"{min(both)!r} is in both corpus.sources and rescue.sources")
        return self


def _rescaled(sources: dict[str, Source], total: float) -> dict[str, Source]:
    scale = total / sum(source.share for source in sources.values())
    return {
        name: source.model_copy(update={"share": source.share * scale})
        for name, source in sources.items()
    }
