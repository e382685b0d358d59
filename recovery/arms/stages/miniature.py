"""The stages that make the miniature's two tokenizers and its base."""

from dataclasses import dataclass

from data_gen.problems import ProblemSettings
from evals.run_folder.schema import TrainingFacts, write_checked
from recovery.arms.miniature_tokenizers import train_tokenizers
from recovery.arms.settings import Miniature
from recovery.stages.stage import Context, Job, Size, Stage
from recovery.tokens.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class MiniatureTokenizers(Stage):
    """It writes the folders `base` and `new`."""

    miniature: Miniature
    problems: ProblemSettings

    def run(self, job: Job) -> None:
        train_tokenizers(self.miniature, self.problems, job.out)


@dataclass(frozen=True, kw_only=True)
class MiniatureBase(Stage):
    """It trains a model from scratch for its input `tokenizer`."""

    miniature: Miniature
    problems: ProblemSettings
    seed: int

    work, models, saves_fp32 = "miniature", 1, True
    # It is too small to gain from a GPU.
    runs_on_device = False

    def size(self, context: Context) -> Size:
        return Size(self.miniature.steps, self.miniature.tokens)

    def run(self, job: Job) -> None:
        from recovery.arms.miniature_base import train_base

        plan, vocabulary = self.miniature, Vocabulary.load(job.inputs["tokenizer"])
        train_base(plan, self.problems, vocabulary, self.seed, job.out / "model", job.progress)
        facts = {"steps": plan.steps, "tokens": plan.tokens, "learning_rate": plan.learning_rate}
        write_checked(job.out / "training.json", TrainingFacts, facts)
