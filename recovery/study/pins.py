"""What a study takes from outside, held still: hub revisions, and the contents of local files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from data_gen.corpus import sources
from data_gen.corpus.settings import Origin, Source
from data_gen.files import read_json, write_json
from data_gen.format_version import FORMAT_VERSION, refuse_newer
from data_gen.generated_text import WORKSHEETS
from data_gen.hashing import hash_file, hash_value
from data_gen.languages import load_pack
from data_gen.own.reading import problem_file
from data_gen.problems import ProblemSettings
from recovery.arms.settings import Miniature
from recovery.model_folders import contents, hub
from recovery.study.stage import Given


class Pins:
    """A choice is made once for a run folder, so a hub update never splits a study in two."""

    def __init__(self, path: Path) -> None:
        self.path = path
        saved = self._read()
        self.choices: dict[str, str] = saved.get("choices", {})
        self.file_hashes: dict[str, str] = saved.get("file_hashes", {})
        self._packs: dict[str, str] = {}

    def save(self) -> None:
        saved = self._read()
        merged = {
            "format_version": FORMAT_VERSION,
            "choices": self.choices | saved.get("choices", {}),
            "file_hashes": saved.get("file_hashes", {}) | self.file_hashes,
        }
        if merged != saved:
            write_json(self.path, merged)

    def choose(self, key: str, decide: Callable[[], str]) -> str:
        if key not in self.choices:
            self.choices[key] = decide()
        return self.choices[key]

    def fetch(self, given: Given) -> Path:
        revision = None if hub.is_local(given.name) else self._revision(given)
        return hub.fetch(given.name, weights=given.weights, revision=revision)

    def content(self, given: Given) -> str:
        if not hub.is_local(given.name):
            return f"{given.name}@{self._revision(given)}"
        return self._hash_files(contents.model_files(self.fetch(given), weights=given.weights))

    def pinned(self, value: Any) -> Any:
        """The settings, with every hub data set at its pinned revision."""
        if isinstance(value, Mapping):
            return {key: self.pinned(entry) for key, entry in value.items()}
        if isinstance(value, Origin) and sources.on_hub(value):
            key = f"data set {value.dataset} at {value.revision or 'main'}"
            revision = self.choose(key, lambda: sources.resolve_revision(value))
            return value.model_copy(update={"revision": revision})
        return value

    def describe(self, value: Any) -> Any:
        """The settings as JSON, with contents in the place of paths."""
        if isinstance(value, Mapping):
            return {key: self.describe(entry) for key, entry in value.items()}
        if not isinstance(value, BaseModel):
            return value
        plain = self.pinned(value).model_dump(mode="json")
        if isinstance(value, Source) and value.generated and not value.path:
            name = value.generated
            return plain | {"generated": name if name == WORKSHEETS else self._describe_pack(name)}
        if isinstance(value, Origin) and not sources.on_hub(value):
            files = self._hash_files(sources.source_files(value))
            return plain | {"path": files, "dataset": None, "revision": None}
        if isinstance(value, ProblemSettings):
            if path := plain.pop("file"):
                plain["file"] = self._hash_files([problem_file(path)])
            return plain | {"formats": [self._describe_pack(name) for name in value.formats]}
        if isinstance(value, Miniature):
            keys = ("base_language", "new_language")
            return plain | {key: self._describe_pack(plain[key]) for key in keys}
        return plain

    def _describe_pack(self, name: str) -> str:
        if name not in self._packs:
            pack = load_pack(name)
            self._packs[name] = f"{pack.name} sha256:{hash_value(pack.model_dump(mode='json'))}"
        return self._packs[name]

    def _revision(self, given: Given) -> str:
        return self.choose(f"model {given.name}", lambda: hub.resolve_revision(given.name))

    def _hash_files(self, files: Sequence[Path]) -> str:
        hashes = []
        for path in files:
            # Reading gigabytes again at every start is spared while a file is untouched.
            stat = path.stat()
            key = hash_value(
                [str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
            )
            if key not in self.file_hashes:
                self.file_hashes[key] = hash_file(path)
            hashes.append(self.file_hashes[key])
        return f"sha256:{hash_value(hashes)}"

    def _read(self) -> dict[str, Any]:
        saved = read_json(self.path) if self.path.is_file() else {}
        refuse_newer(saved, self.path)
        return saved
