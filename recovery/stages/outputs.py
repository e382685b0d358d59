"""Where a stage's output lies, and the manifest that says what it is."""

import importlib.metadata
import itertools
import platform
import shutil
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from data_gen.base.errors import InputError
from data_gen.base.files import flush_to_disk, give_usual_mode, write_json
from data_gen.base.hashing import hash_file, hash_value
from evals.grader import GRADER
from evals.run_folder.reader import read_manifest
from evals.run_folder.schema import MANIFEST, Manifest, OutputFile, StageCost
from evals.run_folder.upgrade import stage_folder
from recovery.compute import ranks
from recovery.compute.devices import device_in_use
from recovery.models.adapted import note_location
from recovery.models.files import BENEATH
from recovery.stages.pins import CHANGED_REMEDY, Pins
from recovery.stages.stage import Given, Input, Output, Stage
from recovery.training.run import WORK

_PACKAGES = [
    *("tokenizer-recovery", "torch", "transformers", "tokenizers", "trl", "peft", "accelerate"),
    *("datasets", "deepspeed", "vllm", "math-verify", "numpy", "scipy"),
]


def is_weights(name: str) -> bool:
    return name.endswith(".safetensors")


class Outputs:
    def __init__(self, root: Path, stages: Mapping[str, Stage], pins: Pins) -> None:
        self.root, self.stages, self.pins = root, stages, pins
        self._identities: dict[str, dict[str, Any]] = {}
        self._folders: dict[str, Path] = {}
        self._manifests: dict[str, Manifest] = {}
        self._given: dict[Given, str] = {}
        self._fetched: dict[Given, Path] = {}
        self._hashes: dict[tuple[Any, ...], str] = {}

    def folder(self, name: str) -> Path | None:
        """Where the stage's output belongs; unknown until its inputs are finished."""
        if (identity := self._identity(name)) is None:
            return None
        if name not in self._folders:
            kind = type(self.stages[name])
            self._folders[name] = stage_folder(
                self.root,
                name,
                identity,
                kind=kind.__name__,
                kind_version=kind.version,
                chats=self.pins.chats,
            )
        return self._folders[name]

    def manifest(self, name: str) -> Manifest | None:
        """None until the stage is finished."""
        if name not in self._manifests:
            folder = self.folder(name)
            if folder is None or not (folder / MANIFEST).is_file():
                return None
            self._manifests[name] = read_manifest(folder)
        return self._manifests[name]

    def is_finished(self, name: str) -> bool:
        return self.manifest(name) is not None

    def lacks_weights(self, source: Output) -> bool:
        """Whether they were removed from a finished stage, by the user or by `trim`."""
        folder = self.folder(source.stage)
        if folder is None or not self.is_finished(source.stage):
            return False
        return any(is_weights(n) and not (folder / n).is_file() for n in self._files(source))

    def forget(self) -> None:
        """For when a stage was made again with other contents, which moves all that follows it."""
        self._identities.clear()
        self._folders.clear()
        self._manifests.clear()

    def path(self, source: Input) -> Path:
        if isinstance(source, Given):
            if source not in self._fetched:
                self._fetched[source] = self.pins.fetch(source)
            return self._fetched[source]
        folder = self.folder(source.stage)
        assert folder is not None
        for name, file in self._files(source).items():
            path = folder / name
            if not path.is_file() or self._hash(path) != file["sha256"]:
                raise InputError(f"{path} is missing or changed. Delete {folder} to make it again.")
        if beneath := self.beneath(source):
            note_location(folder / source.part, self.path(beneath), folder.parent)
        return folder / source.part

    def beneath(self, source: Input) -> Input | None:
        """The model that a finished stage's adapter was trained on, which its readers need too."""
        if not isinstance(source, Output) or not self.is_finished(source.stage):
            return None
        is_adapted = f"{source.part}/{BENEATH}" in self._files(source)
        return self.stages[source.stage].inputs["model"] if is_adapted else None

    def with_all_beneath(self, sources: Iterable[Input]) -> Iterator[Input]:
        for source in sources:
            yield source
            if beneath := self.beneath(source):
                yield from self.with_all_beneath([beneath])

    def check_unchanged(self, name: str) -> None:
        """Refuse if the user's files are no longer those in the stage's fingerprint."""
        stage, identity = self.stages[name], self._identity(name)
        assert identity is not None
        for key, source in stage.inputs.items():
            if isinstance(source, Given) and self.pins.content(source) != identity["inputs"][key]:
                raise InputError(f"{source.name} changed while the study ran. {CHANGED_REMEDY}")
        if self.pins.describe(stage.settings) != identity["settings"]:
            raise InputError(f"a folder that {name} reads has other files now. {CHANGED_REMEDY}")

    def finish(self, name: str, partial: Path, seconds: float) -> None:
        identity, folder = self._identity(name), self.folder(name)
        assert identity is not None and folder is not None
        files = {
            path.relative_to(partial).as_posix(): path
            for path in sorted(partial.rglob("*"))
            if path.is_file() and not path.is_relative_to(partial / WORK)
        }
        outputs = {
            key: {"sha256": hash_file(path), "bytes": path.stat().st_size}
            for key, path in files.items()
            if key != MANIFEST and not path.name.startswith(".")
        }
        manifest = Manifest(
            stage=name,
            fingerprint=hash_value(identity),
            **identity,
            outputs={key: OutputFile.model_validate(file) for key, file in outputs.items()},
            output_hash=hash_value(outputs),
            packages=package_versions(),
            grader=GRADER,
            finished=datetime.now(UTC).replace(microsecond=0),
            cost=StageCost(
                seconds=round(seconds, 2), device=device_in_use(), processes=ranks.world_size()
            ),
        )
        give_usual_mode(partial)
        flush_to_disk(files.values())
        if (earlier := self.manifest(name)) and _take_back(earlier, manifest, partial, folder):
            return
        write_json(partial / MANIFEST, manifest.model_dump(mode="json"))
        partial.rename(folder)
        # Last, so that until the stage is complete there is a checkpoint to resume from.
        shutil.rmtree(folder / WORK, ignore_errors=True)

    def _hash(self, path: Path) -> str:
        """Read once by each process, since damage need not show in a file's size or times."""
        stat = path.stat()
        if (key := (path, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)) not in self._hashes:
            self._hashes[key] = hash_file(path)
        return self._hashes[key]

    def _identity(self, name: str) -> dict[str, Any] | None:
        if name not in self._identities:
            stage = self.stages[name]
            if not all(map(self.is_finished, stage.needs)):
                return None
            self._identities[name] = {
                "version": stage.full_version,
                "settings": self.pins.describe(stage.settings),
                "inputs": {key: self._content(source) for key, source in stage.inputs.items()},
            }
        return self._identities[name]

    def _content(self, source: Input) -> str:
        if isinstance(source, Output):
            files = self._files(source).items()
            return hash_value({name.removeprefix(source.part): file for name, file in files})
        if source not in self._given:
            self._given[source] = self.pins.content(source)
        return self._given[source]

    def _files(self, source: Output) -> dict[str, Any]:
        manifest = self.manifest(source.stage)
        assert manifest is not None
        files = manifest.outputs.items()
        return {
            name: file.model_dump()
            for name, file in files
            if Path(name).is_relative_to(source.part)
        }


@cache
def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions


def _take_back(earlier: Manifest, manifest: Manifest, partial: Path, folder: Path) -> bool:
    """Give a stage its weights back, if they came out as before. Otherwise move it aside."""
    if earlier.outputs != manifest.outputs:
        names = (folder.with_name(f"{folder.name}.earlier{n}") for n in itertools.count(1))
        folder.rename(next(name for name in names if not name.exists()))
        return False
    for name in earlier.outputs:
        if not (folder / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).rename(folder / name)
    shutil.rmtree(partial)
    return True
