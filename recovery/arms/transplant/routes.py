"""The routes that are the same under every method: those of shared and special tokens."""

from recovery.arms.transplant.method import Route
from recovery.tokens.counterparts import ids_by_bytes, special_ids
from recovery.tokens.vocabulary import Vocabulary

MEANINGS = {
    "copied": "the source has the same bytes",
    "special": "a special token, matched by role or name",
    "byte_twin": "repeats an ordinary token: the mean row",
}


def fixed_routes(source: Vocabulary, target: Vocabulary, *, copies_twins: bool) -> dict[int, Route]:
    """Return the route of each target id that gets one source row, or else the mean row.

    The ids that are left out are the method's to fill.
    """
    if source.is_same(target):
        # Every row is kept, since even one without a token counts in the softmax.
        specials = target.special_tokens
        return {
            i: Route("special" if i in specials else "copied", (i,)) for i in range(target.size)
        }
    source_id = ids_by_bytes(source)
    source_twin = {source.token_bytes[i]: i for i in source.byte_twins}
    special = special_ids(source, target)
    routes = {}
    for i, spelling in enumerate(target.token_bytes):
        if i in special:
            routes[i] = Route("special", (special[i],))
        elif not spelling:
            routes[i] = Route("mean")
        elif i in target.byte_twins and spelling in source_twin:
            # The source has already learnt not to write this twin.
            routes[i] = Route("copied", (source_twin[spelling],))
        elif i in target.byte_twins and not copies_twins:
            routes[i] = Route("byte_twin")
        elif spelling in source_id:
            routes[i] = Route("copied", (source_id[spelling],))
    return routes


def shared_ids(fixed: dict[int, Route], target: Vocabulary) -> dict[int, int]:
    """Return the source id of each ordinary token that both vocabularies have, by its target id."""
    return {
        i: route.source_ids[0]
        for i, route in fixed.items()
        if route.name == "copied" and i not in target.byte_twins
    }
