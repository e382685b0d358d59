"""What a transplant method is: a way to make rows for the tokens that the model lacks.

To add one, write a file in `methods/` that sets `METHOD` to a subclass of `TransplantMethod`. The
file's name becomes the value of `--method` and of `transplant.method`. This is a whole method:

    from recovery.arms.transplant.method import TransplantMethod, setting

    class Shrunk(TransplantMethod):
        route, meaning = "shrunk", "a share of the mean row"

        share: float = setting(0.5, "How much of the mean row a new row gets.", gt=0, le=1)

        def rows(self, table, tokens):
            return (self.share * table.mean).expand(len(tokens), -1)

    METHOD = Shrunk

`table` is a `SourceRows`, which rows.py describes.

Every command imports every method to list its flags. So a method's file imports torch and other
slow packages only inside its functions. A long method can be a folder, as `focus` is.
"""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import InitVar, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, cast

if TYPE_CHECKING:
    import torch

    from recovery.arms.transplant.rows import SourceRows
    from recovery.arms.transplant.tables import Tables
    from recovery.tokens.vocabulary import Vocabulary

Value = TypeVar("Value", int, float, str)


class Route(NamedTuple):
    """Where a token's row comes from, as transplant_routes.jsonl records it."""

    name: str
    source_ids: tuple[int, ...] = ()


@dataclass(frozen=True)
class Setting:
    """A method's own setting. It has the type of its default."""

    default: int | float | str
    meaning: str
    limits: Mapping[str, Any]


def setting(default: Value, meaning: str, **limits: Any) -> Value:
    """Declare a setting in a method's class, with the `limits` of pydantic's `Field`, as `ge=1`.

    It becomes a flag, a recipe key and an argument of `recovery.transplant`. Its value enters
    transplant.json and a study's fingerprints. It must not name a file, whose contents would not.
    """
    return cast(Value, Setting(default, meaning, limits))


@dataclass(kw_only=True)
class TransplantMethod(ABC):
    """It is made once for a transplant, and then asked for the new rows of each table in blocks.

    The source is the model's own vocabulary, and the target is the new one. The rows of shared and
    special tokens are copied without asking the method.
    """

    # The route that its tokens take, and what that means, in words that `--help` can show.
    route: ClassVar[str]
    meaning: ClassVar[str]
    # It gets `documents` only if it reads text, and `donor` only if it needs one.
    reads_text: ClassVar[bool] = False
    needs_donor: ClassVar[bool] = False
    # These optional packages are looked for first. An extra with the method's name installs them.
    packages: ClassVar[tuple[str, ...]] = ()

    source: Vocabulary
    target: Vocabulary
    # The target ids whose rows the method makes.
    new_ids: list[int]
    # The source id of each ordinary token that both vocabularies have, by its target id.
    shared_ids: dict[int, int]
    seed: int
    # Text in the new language, which can be read once. A study leaves out what it holds out.
    documents: Iterable[str]
    # The tables of a model that was trained with the new tokenizer.
    donor: Tables | None
    choices: InitVar[Mapping[str, Any]]
    # What the method adds here reaches transplant.json, a study's report and the model's card.
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self, choices: Mapping[str, Any]) -> None:
        for key in self.own_settings():
            setattr(self, key, choices[key])
        self.prepare()

    @classmethod
    def own_settings(cls) -> dict[str, Setting]:
        return dict(inspect.getmembers(cls, lambda member: isinstance(member, Setting)))

    def prepare(self) -> None:  # noqa: B027
        """Do the work that all tables share. A simple method has none."""

    def route_of(self, token: int) -> Route:
        """Return the route of one of `new_ids`, with the source ids that make its row, if fixed."""
        return Route(self.route)

    @abstractmethod
    def rows(self, table: SourceRows, tokens: list[int]) -> torch.Tensor:
        """Return float32 rows for some of `new_ids`, in their order, as [tokens, width]."""
