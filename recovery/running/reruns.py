"""The stages that a run folder has finished, and that a recipe would now run again."""

from collections.abc import Iterator
from dataclasses import dataclass

from evals.run_folder.reader import read_index
from evals.run_folder.schema import INDEX
from recovery.stages.outputs import Outputs


@dataclass(frozen=True)
class Reruns:
    # These stages have other settings or inputs, or now do their work otherwise.
    certain: list[str]
    # These come after a certain one, and run again only if its output differs.
    possible: list[str]

    def warnings(self) -> Iterator[str]:
        if self.certain:
            yield (
                f"{len(self.certain)} finished stage(s) would now come out differently, and will "
                f"run again: {_groups(self.certain)}. What the folder holds is kept."
            )
        if self.possible:
            yield (
                f"{len(self.possible)} more will run again if their inputs turn out otherwise than "
                f"before: {_groups(self.possible)}."
            )


def find_reruns(outputs: Outputs) -> Reruns:
    stored = read_index(outputs.root).stages if (outputs.root / INDEX).is_file() else {}
    names = [name for name in outputs.stages if stored.get(name) and not outputs.is_finished(name)]
    certain = [name for name in names if outputs.folder(name)]
    return Reruns(certain, [name for name in names if name not in certain])


def _groups(names: list[str]) -> str:
    """List the stages by the first two parts of their names, which `--only` takes too."""
    return ", ".join(dict.fromkeys(".".join(name.split(".")[:2]) for name in names))
