"""TRL's GOLD on a schedule's passages, as a peer for `repair_phases.py`.

It needs two byte-level tokenizers. It gets the next-token loss too, and none of its own samples.
"""

from itertools import chain
from pathlib import Path

from datasets import Dataset
from transformers import AutoTokenizer, TrainerCallback
from trl.experimental.gold import GOLDConfig, GOLDTrainer

from recovery.steps.distillation import Distillation
from recovery.training.loop import OfflineMixin, trainer_arguments
from recovery.training.models import load_model
from recovery.training.saving import save_trained


class _Trainer(OfflineMixin, GOLDTrainer):
    pass


class Gold(Distillation):
    """It has the keys and the schedule of `distillation`, and GOLD's loss."""

    def fit(self, training):
        run, schedule, tokens = training.run, training.schedule, training.cost.tokens
        tokenizer = AutoTokenizer.from_pretrained(run.model)
        rows = [
            {"prompt": tokenizer.eos_token, "completion": passage.text}
            for passage in chain.from_iterable(schedule.passages)
        ]
        at_once = round(len(rows) / len(schedule.steps))
        steps = len(rows) // at_once
        config = GOLDConfig(
            **trainer_arguments(run, steps),
            # A pass has one passage, so that nothing is padded.
            per_device_train_batch_size=1,
            gradient_accumulation_steps=at_once,
            teacher_tokenizer_name_or_path=str(self.teacher),
            lmbda=0,
            use_uld_loss=True,
            uld_use_hybrid_loss=True,
            uld_token_merge_strategy="bayesian",
            uld_crossentropy_weight=1 - self.teacher_share,
            uld_distillation_weight=self.teacher_share,
        )

        class Progress(TrainerCallback):
            def on_step_end(self, arguments, state, control, **_):
                run.progress(tokens * state.global_step // steps, tokens)

        model, teacher = (load_model(Path(one), packs=False) for one in (run.model, self.teacher))
        _Trainer(
            model,
            teacher,
            config,
            train_dataset=Dataset.from_list(rows),
            processing_class=tokenizer,
            callbacks=[Progress()],
        ).train()
        save_trained(model, run, run.out / "model")
        training.totals = {"tokens": tokens}
        return training.totals
