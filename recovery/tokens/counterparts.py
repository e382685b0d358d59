"""Which tokens of a new vocabulary the source's has too."""

from recovery.tokens.turn_tokens import turn_tokens
from recovery.tokens.vocabulary import Vocabulary


def ids_by_bytes(vocabulary: Vocabulary) -> dict[bytes, int]:
    """Return the id of each token that the tokenizer can produce, by its bytes."""
    spellings = enumerate(vocabulary.token_bytes)
    return {one: i for i, one in spellings if one and i not in vocabulary.byte_twins}


def new_ids(source: Vocabulary, target: Vocabulary) -> list[int]:
    """List the target's tokens whose bytes no token of the source has."""
    known = ids_by_bytes(source)
    return [i for spelling, i in ids_by_bytes(target).items() if spelling not in known]


def special_ids(source: Vocabulary, target: Vocabulary) -> dict[int, int]:
    """Return the source id for each special target id that has one, by role or else by name."""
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
