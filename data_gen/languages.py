"""Language packs: the wordings and the decimal mark of one prompt format."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from data_gen.base.errors import InputError
from data_gen.base.files import refuse_edited_copy, user_path
from data_gen.base.settings import Settings
from data_gen.base.validation import validate
from data_gen.base.yaml_files import read_yaml
from data_gen.packs import PACKS
from data_gen.problems import COLUMN_TASKS, TASKS, Problem, decimal_text
from data_gen.stem import STEM_KINDS, STEM_OPERANDS

SLOT = re.compile(r"\{(\w+)\}")
# This follows an answer, in shots and in training.
EXAMPLE_END = "\n\n"

Wordings = Literal["training", "probe", "both"]
# A chat has questions and their answers in turn, and then the open question. Plain text has None.
Turns = list[str] | None


class Prose(Settings):
    """A small grammar, for the miniature's generated text."""

    sentences: tuple[str, ...] = Field(min_length=1)
    """Sentences with slots in braces. `{number}` takes a number, and any other slot a word."""

    words: dict[str, tuple[str, ...]]
    """The words that may fill each slot."""

    @model_validator(mode="after")
    def _check_slots(self) -> Self:
        for sentence in self.sentences:
            for slot in SLOT.findall(sentence):
                if slot != "number" and not self.words.get(slot):
                    raise ValueError(f"{sentence!r} uses {{{slot}}}, which has no words")
        return self


class LanguagePack(Settings):
    """The words and the notation in which one format asks its problems."""

    name: str = Field(pattern=r"^\w[\w-]*$")
    """The format's name in results and reports: letters, digits, `_` and `-`."""

    decimal_mark: Literal[".", ","]
    """The mark before a number's decimals. Thousands get no separator."""

    probe: dict[str, str]
    """The probe's wording for each of addition, subtraction, comparison and sorting. It uses `{a}`
    and `{b}` once each, or `{list}` for sorting, and ends without a space. Subtraction means `{a}`
    minus `{b}`."""

    training: dict[str, tuple[str, ...]]
    """One or more training wordings for each of the same tasks. They must differ from the probe's
    wordings in all of a study's packs."""

    stem: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """Training wordings for science word problems, of any of the kinds in the English pack."""

    prose: Prose | None = None
    """A small grammar, from which the miniature's text is generated. A pack with None cannot be a
    `generated` source."""

    @model_validator(mode="after")
    def _check_wordings(self) -> Self:
        if set(self.probe) != set(TASKS) or set(self.training) != set(TASKS):
            raise ValueError(f"probe and training each need exactly: {', '.join(TASKS)}")
        if unknown := set(self.stem) - set(STEM_KINDS):
            raise ValueError(f"stem.{min(unknown)} is not one of: {', '.join(STEM_KINDS)}")
        for task, wordings in (self.training | self.stem).items():
            if not wordings:
                raise ValueError(f"{task} has no training wording")
            if self.probe.get(task) in wordings:
                raise ValueError(f"training.{task} repeats the probe's wording")
            for wording in self.wordings(task, "both"):
                _check_wording(task, wording)
        return self

    def wordings(self, task: str, which: Wordings) -> tuple[str, ...]:
        if task in self.stem:
            return self.stem[task]
        probe, training = (self.probe[task],), self.training[task]
        return {"probe": probe, "training": training, "both": probe + training}[which]

    def write(self, numbers: Sequence[Decimal]) -> str:
        return "; ".join(map(decimal_text, numbers)).replace(".", self.decimal_mark)

    def question(self, problem: Problem, wording: str) -> str:
        if problem.task == "sorting":
            return wording.replace("{list}", self.write(problem.operands))
        first, *rest = self.write(problem.operands).split("; ")
        if problem.task in COLUMN_TASKS and problem.operands[1] < 0:
            rest = [f"({rest[0]})"]
        return wording.replace("{a}", first).replace("{b}", "".join(rest))

    def completion(self, answer: Sequence[Decimal]) -> str:
        # The space belongs to the answer: at a prompt's end it would merge with a sign.
        return " " + self.write(answer)

    def worked(self, problems: Sequence[Problem], wording: str) -> str:
        return "".join(
            self.question(problem, wording) + self.completion(problem.answer) + EXAMPLE_END
            for problem in problems
        )

    def prompt(self, shots: Sequence[Problem], problem: Problem, wording: str) -> str:
        return self.worked(shots, wording) + self.question(problem, wording)

    def turns(self, shots: Sequence[Problem], problem: Problem, wording: str) -> list[str]:
        worked = [(self.question(shot, wording), self.write(shot.answer)) for shot in shots]
        return [*chain(*worked), self.question(problem, wording)]


def _check_wording(task: str, wording: str) -> None:
    slots = ["list"] if task == "sorting" else ["a", "b"][: STEM_OPERANDS.get(task, 2)]
    if sorted(SLOT.findall(wording)) != slots:
        needed = " and ".join(f"{{{slot}}}" for slot in slots)
        raise ValueError(f"the {task} wording {wording!r} needs {needed} once, and no other slot")
    if wording != wording.rstrip():
        raise ValueError(f"the {task} wording {wording!r} must not end in a space or line break")


def load_pack(name: str) -> LanguagePack:
    """Return a shipped pack by its name, or a YAML file's by its path."""
    shipped = {path.stem: path for path in PACKS.glob("*.yaml")}
    path = shipped.get(name, user_path(name))
    if not path.is_file():
        raise InputError(
            f"no language pack {name!r}. Name a YAML file or one of: {', '.join(sorted(shipped))}."
        )
    own = Path(f"{name}.yaml")
    # A file of that name may also be a study's recipe.
    if name in shipped and own.is_file() and "decimal_mark" in read_yaml(own):
        refuse_edited_copy(own, path, "language pack")
    return validate(LanguagePack, read_yaml(path), str(path))


def load_packs(names: Sequence[str]) -> list[LanguagePack]:
    """Return a study's packs, unless one would train on a wording in which another probes."""
    packs = [load_pack(name) for name in names]
    if len({pack.name.lower() for pack in packs}) < len(packs):
        raise InputError(f"problems.formats: two of {', '.join(names)} have the same name")
    asked = {wording: pack.name for pack in packs for wording in pack.probe.values()}
    for pack in packs:
        for wording in chain.from_iterable(pack.training.values()):
            if wording in asked:
                raise InputError(
                    f"problems.formats: {pack.name} trains on the wording {wording!r}, in which "
                    f"{asked[wording]} asks the probe. Reword one of them."
                )
    return packs
