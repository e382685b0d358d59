"""Carrying a model's BOS, template, turn tokens and stops over to another tokenizer."""

import json
import re

from recovery.tokens.chat import Chat
from recovery.tokens.spelling import MARKUP
from recovery.tokens.thinking import closing_tag
from recovery.tokens.vocabulary import Vocabulary

# A template may put these tokens together, as `'<|' + role + '|>'`.
_SPEAKERS = ("system", "user", "assistant", "developer", "tool")
# A restored BOS takes one of these if its own name has another use in the new tokenizer.
_SPARE_NAMES = ("<s>", "<bos>", "<|begin_of_text|>", "<|begin_of_document|>")


def turn_tokens(source: Vocabulary) -> dict[str, int]:
    """Return the tokens that a model's chat needs under their own names, with their ids."""
    if not (chat := source.chat):
        return {}
    needed = {*chat.stops, *(i for name, i in chat.variables.items() if chat.uses(name))}
    # The tokens that begin and end a document have counterparts, whatever they are called.
    needed -= {source.eos_id, source.bos_id}
    added = source.backend.get_added_tokens_decoder()
    # A template may open the model's thoughts, and leave it to the model to close them.
    closers = {closing_tag(one.content) for one in added.values() if chat.spells(one.content)}
    found = {}
    for i, token in sorted(added.items()):
        name = token.content
        is_markup = token.special or MARKUP.fullmatch(name)
        is_written = chat.spells(name) or re.sub(r"\W", "", name) in _SPEAKERS
        if i in needed or name in closers or (is_markup and is_written):
            found[name] = i
    return found


def with_chat_of(source: Vocabulary, target: Vocabulary) -> Vocabulary:
    """Return the new tokenizer with the source's BOS and chat. Its own chat is another model's."""
    target = _with_bos_of(source, target.with_chat(None))
    if not (chat := source.chat):
        return target
    if source.is_same(target):
        return target.with_chat(chat)
    needed = turn_tokens(source)
    target = _with_added(target, source, needed)

    def counterpart(i: int) -> int:
        if (name := source.name_of(i)) in needed:
            return target.id_of(name)
        is_bos = i == source.bos_id and i != source.eos_id
        return target.bos_id if is_bos and target.bos_id is not None else target.eos_id

    # The template needs these tokens behind its variables.
    wanted = {
        name: counterpart(i)
        for name, i in chat.variables.items()
        if chat.uses(name) or name == "eos"
    }
    opens_with_eos = chat.variables.get("bos") == source.eos_id and chat.uses("bos")
    if opens_with_eos and target.bos_id is not None:
        wanted["bos"] = target.bos_id  # It has the row of the source's EOS.
    # The new tokenizer names these, and the template sets any that it needs otherwise.
    own = {"bos": target.roles.bos, "pad": target.roles.pad, "unk": target.roles.unk}
    variables = {name: i for name, i in own.items() if i is not None}
    variables["eos"] = wanted.get("eos", counterpart(chat.stops[0]))
    overridden = {name: target.name_of(i) for name, i in wanted.items() if variables.get(name) != i}
    # In text the model will see BOS first, and nothing adds it to what a template wrote.
    lacks_bos = source.bos_id is None and not opens_with_eos
    first = target.name_of(target.bos_id) if target.bos_id is not None and lacks_bos else ""
    templates = {name: _opening(overridden, first) + text for name, text in chat.templates.items()}
    stops = tuple(dict.fromkeys(map(counterpart, chat.stops)))
    return target.with_chat(Chat(templates, stops, variables))


def _opening(variables: dict[str, str], first: str) -> str:
    """Return Jinja that sets the variables to these tokens, and then writes `first`."""
    if not variables and not first:
        return ""
    sets = (f"{{% set {name}_token = {_literal(token)} %}}" for name, token in variables.items())
    return "".join(sets) + f"{{{{ {_literal(first)} }}}}"


def _with_bos_of(source: Vocabulary, target: Vocabulary) -> Vocabulary:
    """Make the new tokenizer prepend a BOS if the source does, since the model leans on it."""
    if source.bos_id is None or target.bos_id is not None:
        return target
    # The token will get the row of the source's BOS, so it must not need another.
    taken = {target.roles.eos, target.roles.pad, target.roles.unk} - {None}
    free = {name for i, name in target.special_tokens.items() if i not in taken}
    turns = {name for name, i in turn_tokens(source).items() if i != source.bos_id}
    if target.roles.bos is not None and target.name_of(target.roles.bos) in free - turns:
        return target.with_bos(target.roles.bos)
    if source.bos_id == source.eos_id:
        return target.with_bos(target.eos_id)
    name = next(
        one
        for one in (source.name_of(source.bos_id), *_SPARE_NAMES)
        if one not in turns and (one in free or target.backend.token_to_id(one) is None)
    )
    target = _with_added(target, source, {name: source.bos_id})
    return target.with_bos(target.id_of(name))


def _with_added(target: Vocabulary, source: Vocabulary, needed: dict[str, int]) -> Vocabulary:
    """Add tokens that are matched as in the source. Those that the target lacks get new ids."""
    spec, size = json.loads(target.backend.to_str()), target.size
    added = {token["content"]: token for token in spec["added_tokens"]}
    originals = source.backend.get_added_tokens_decoder()
    has_role = {target.roles.bos, target.roles.eos, target.roles.pad, target.roles.unk}
    for name, source_id in needed.items():
        if (known := target.backend.token_to_id(name)) is None:
            known, size = size, size + 1
        token = originals[source_id]
        added[name] = {
            "id": known,
            "content": name,
            **{flag: getattr(token, flag) for flag in ("single_word", "lstrip", "rstrip")},
            "normalized": False,
            "special": token.special or known in has_role,
        }
    return target.rebuilt(spec | {"added_tokens": sorted(added.values(), key=lambda t: t["id"])})


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
