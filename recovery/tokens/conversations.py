"""A problem asked through the chat template: shots are earlier turns, and a stop ends a reply."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from itertools import cycle

import jinja2

from data_gen.base.errors import InputError
from recovery.tokens.chat import DEFAULT
from recovery.tokens.vocabulary import Vocabulary

# Some templates print the date, which would make a score depend on the day.
# transformers lets no function in, so a macro takes the place of its own.
_DAY = "".join(f" | replace('%{c}', '{date(2025, 1, 1):%{c}}')" for c in "aAbBdHmMSyY")
_ONE_DAY = f"{{% macro strftime_now(form) %}}{{{{ form{_DAY} }}}}{{% endmacro %}}{{{{ '' }}}}"
_SAMPLE_ANSWER = "8302751"


def render(vocabulary: Vocabulary, turns: Sequence[str]) -> str:
    """The user speaks first. After a user's last turn, the assistant's is opened."""
    roles = cycle(("user", "assistant"))
    messages = [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]
    return render_messages(vocabulary, messages)


def render_messages(vocabulary: Vocabulary, messages: Sequence[dict[str, str]]) -> str:
    from transformers.utils.chat_template_utils import render_jinja_template

    chat = vocabulary.chat
    if not chat or DEFAULT not in chat.templates:
        raise InputError(
            f"{vocabulary.origin} is no chat model: it has no template, or does not stop where its "
            "template ends a turn. Give a chat model, or unset problems.chat and "
            "posttraining.chats."
        )
    for name in vocabulary.special_tokens.values():
        if spoilt := next((one["content"] for one in messages if name in one["content"]), None):
            raise InputError(
                f"{spoilt[:80]!r} spells the special token {name}, so chat cannot ask it."
            )
    template = chat.templates[DEFAULT]
    names = {f"{k}_token": vocabulary.name_of(i) for k, i in chat.variables.items()}
    try:
        texts, _ = render_jinja_template(
            [list(messages)],
            chat_template=_ONE_DAY * ("strftime_now" in template) + template,
            add_generation_prompt=messages[-1]["role"] != "assistant",
            # The answer is read from the first line, so there is no room to think aloud.
            enable_thinking=False,
            **names,
        )
    except (jinja2.TemplateError, TypeError) as error:
        raise InputError(f"the chat template of {vocabulary.origin} fails: {error}") from None
    return str(texts[0])


@dataclass(frozen=True)
class Reply:
    """What a template puts round the assistant's words."""

    lead: str
    end: int


@lru_cache(maxsize=4)
def reply_form(vocabulary: Vocabulary) -> Reply:
    asked, answered = (render(vocabulary, turns) for turns in (["?"], ["?", _SAMPLE_ANSWER]))
    assert vocabulary.chat
    before, found, after = answered.partition(_SAMPLE_ANSWER)
    if not found:
        raise InputError(f"the chat template of {vocabulary.origin} drops the assistant's words")
    lead = before.removeprefix(asked)
    ends = [i for i in vocabulary.encode_rendered(after) if i in vocabulary.chat.stops]
    return Reply(lead if lead.isspace() else "", (*ends, *vocabulary.chat.stops)[0])
