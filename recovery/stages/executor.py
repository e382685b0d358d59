"""Carrying out one stage in this process: under its lock, in a .partial folder."""

import errno
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import SoftFileLease

from data_gen.base.credentials import redacted
from data_gen.base.destinations import writing
from data_gen.base.errors import InputError, StageFailed
from data_gen.base.leases import Leases
from data_gen.base.references import Model, replaced
from recovery.compute import ranks
from recovery.compute.devices import device_in_use, release_memory
from recovery.compute.progress import Display
from recovery.stages.outputs import Outputs
from recovery.stages.stage import LOGS, Job, Output, Stage
from recovery.stages.unfinished import State, lock_file, partial_folder
from recovery.training.run import WORK
from recovery.training.settings import Compute


class Executor:
    def __init__(self, outputs: Outputs, compute: Compute, display: Display) -> None:
        self.outputs, self.compute, self.display = outputs, compute, display
        self.leases = Leases()

    def try_stage(self, stage: Stage) -> bool:
        """Finish the stage or restore its weights, or return False because another job holds it."""
        folder = self.outputs.folder(stage.name)
        assert folder is not None
        with writing(self.outputs.root):
            lock = self.leases.try_take(lock_file(folder)) if ranks.is_main() else None
        if not ranks.from_main(lock is not None):
            return False
        try:
            is_made_again = self.outputs.is_finished(stage.name)
            if is_made_again:
                # Another job may have done it meanwhile.
                self.outputs.forget()
            if ranks.from_main(not is_made_again or self.outputs.lacks_weights(Output(stage.name))):
                self._carry_out(stage, folder, lock)
                if stage.models or device_in_use() != "cpu":
                    release_memory()
            if is_made_again:
                self.outputs.forget()
        finally:
            if lock:
                lock.release()
        return True

    def _carry_out(self, stage: Stage, folder: Path, lock: SoftFileLease | None) -> None:
        if folder.exists() and not self.outputs.is_finished(stage.name):
            raise InputError(f"{folder} has lost its manifest. Delete it to run the stage again.")
        partial = partial_folder(folder)
        state = State(stage.name, folder, self.display, lock)
        self.display.start(stage.name)
        seconds = None
        try:
            (partial / WORK).mkdir(parents=True, exist_ok=True)
            state.write()
            self.outputs.check_unchanged(stage.name)
            inputs = {key: self.outputs.path(source) for key, source in stage.inputs.items()}
            logs = self.outputs.root / LOGS
            job = Job(stage.name, inputs, partial, logs, self.compute, state.progress)
            folders = (Model(path) for key, path in inputs.items() if key.startswith("named."))
            # A stage that only takes a method's other settings has no such inputs.
            replaced(self.outputs.pins.pinned(stage), Model, lambda one: next(folders, one)).run(
                job
            )
            if ranks.is_main():
                state.check_lock()
                self._check_inputs(stage, partial)
                self.outputs.finish(stage.name, partial, state.seconds)
            ranks.barrier()
            seconds = state.seconds
        except Exception as error:
            failure = explain(error, stage.name, partial)
            if not (lock and lock.compromise):
                with suppress(OSError):
                    state.write(failure=redacted(str(failure)), failure_kind=type(failure).__name__)
            if failure is error:
                raise
            raise failure from error
        finally:
            self.display.end(stage.name, seconds)

    def _check_inputs(self, stage: Stage, partial: Path) -> None:
        """Work that may rest on another file is set aside, or a later run would resume from it."""
        try:
            self.outputs.check_unchanged(stage.name)
        except InputError as error:
            aside = partial.rename(partial.with_name(f"{partial.name}-{uuid.uuid4().hex[:8]}"))
            raise InputError(
                f"{error} The work of {stage.name} may rest on the change, and was moved to "
                f"{aside}. If it does not, give that folder the name {partial.name} again."
            ) from None


def explain(error: Exception, name: str, partial: Path, section: str = "compute") -> Exception:
    """The failure of work in the folder `partial`, in words where its cause is known."""
    if isinstance(error, StageFailed):
        return StageFailed(f"{name}: {error}")
    # torch and safetensors report a failed write in their own words, without its errno.
    is_full = (
        getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or any(words in str(error) for words in ("No space left", "quota exceeded"))
        or shutil.disk_usage(partial.parent).free < 2**20
    )
    if is_full:
        return StageFailed(f"{name}: the disk is full under {partial.parent}. Free some room.")
    if getattr(error, "errno", None) == errno.EROFS:
        return StageFailed(f"{name}: {partial.parent} is read-only. Copy it to another disk.")
    if type(error).__name__ == "OutOfMemoryError":
        return StageFailed(
            f"{name}: out of GPU memory. Lower {section}.micro_batch_tokens"
            + (", or set compute.activation_checkpointing=true." if section == "compute" else ".")
        )
    return error
