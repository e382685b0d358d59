"""Where each token's row comes from. What is decided here holds for every method."""

from typing import Literal, NamedTuple

from recovery.arms.transplant.settings import TransplantSettings
from recovery.tokens.turn_tokens import turn_tokens
from recovery.tokens.vocabulary import Vocabulary

RouteName = Literal["copied", "special", "pieces", "focus", "omp", "random", "byte_twin", "mean"]


class Route(NamedTuple):
    name: RouteName
    source_ids: tuple[int, ...] = ()


def shared_routes(
    source: Vocabulary, target: Vocabulary, settings: TransplantSettings
) -> dict[int, Route]:
    """Routes of one source row, or of the mean row. Ids left out are the method's to fill."""
    if source.is_same(target):
        # Its own tokenizer: even a row without a token counts in the softmax.
        specials = target.special_tokens
        return {
            i: Route("special" if i in specials else "copied", (i,)) for i in range(target.size)
        }
    source_id = {
        spelling: i
        for i, spelling in enumerate(source.token_bytes)
        if spelling and i not in source.byte_twins
    }
    source_twin = {source.token_bytes[i]: i for i in source.byte_twins}
    special = _special_ids(source, target)
    routes = {}
    for i, spelling in enumerate(target.token_bytes):
        if not spelling or i in special:
            routes[i] = Route("special", (special[i],)) if i in special else Route("mean")
        elif i in target.byte_twins and spelling in source_twin:
            # The source has already learnt not to write this twin.
            routes[i] = Route("copied", (source_twin[spelling],))
        elif i in target.byte_twins and settings.byte_twins == "mean":
            routes[i] = Route("byte_twin")
        elif spelling in source_id:
            routes[i] = Route("copied", (source_id[spelling],))
    return routes


def anchor_ids(
    source: Vocabulary, target: Vocabulary, settings: TransplantSettings
) -> dict[int, int]:
    """The source id of each ordinary token that both vocabularies have, by its target id."""
    return {
        i: route.source_ids[0]
        for i, route in shared_routes(source, target, settings).items()
        if route.name == "copied" and i not in target.byte_twins
    }


def _special_ids(source: Vocabulary, target: Vocabulary) -> dict[int, int]:
    """The source id for each special target id that has one: by role, or else by name."""
    old, new = source.roles, target.roles
    by_name = {name: i for i, name in source.special_tokens.items()}
    found = {i: by_name[name] for i, name in target.special_tokens.items() if name in by_name}
    turns = turn_tokens(source)
    # Later entries win. No lesser role gets the row of an end, whose probability it would share.
    for new_id, old_id in ((new.unk, old.unk), (new.pad, old.pad), (new.bos, old.bos)):
        if new_id is not None and old_id is not None and old_id not in (old.eos, *turns.values()):
            found[new_id] = old_id
    found[new.eos] = old.eos
    if target.bos_id is not None:
        # Without a BOS of its own, the source saw documents begin after EOS.
        found[target.bos_id] = old.eos if source.bos_id is None else source.bos_id
    named = {target.backend.token_to_id(name): i for name, i in turns.items()}
    return found | {i: old_id for i, old_id in named.items() if i is not None}
