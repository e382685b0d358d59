"""Where each token's row comes from. What is decided here holds for every method."""

from typing import Literal, NamedTuple

from recovery.arms.transplant.settings import TransplantSettings
from recovery.tokens.counterparts import ids_by_bytes, special_ids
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
    source_id = ids_by_bytes(source)
    source_twin = {source.token_bytes[i]: i for i in source.byte_twins}
    special = special_ids(source, target)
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
