"""Prompts and answers in an arm's tokens: one rule for training and for the probe."""

from collections.abc import Sequence

from data_gen.base.errors import InputError
from data_gen.languages import Turns
from recovery.tokens.conversations import render, reply_form
from recovery.tokens.vocabulary import Vocabulary


def encode_together(
    vocabulary: Vocabulary, prompt: str, completions: Sequence[str], turns: Turns = None
) -> tuple[list[int], list[list[int]]]:
    """The prompt's ids, and each completion's ids as they come when it follows the prompt.

    With `turns`, those are asked in its place.
    """
    encode = vocabulary.encode
    if turns:
        encode, prompt = vocabulary.encode_rendered, render(vocabulary, turns)
        completions = [reply_form(vocabulary).lead + one.lstrip() for one in completions]
    prompt_ids = encode(prompt)
    completion_ids = []
    for completion in completions:
        ids = encode(prompt + completion)
        if ids[: len(prompt_ids)] != prompt_ids or len(ids) == len(prompt_ids):
            remedy = (
                "Unset problems.chat"
                if turns
                else "End that wording differently in its language pack"
            )
            raise InputError(
                f"the tokenizer joins the end of the prompt {prompt[-30:]!r} with the answer "
                f"{completion!r}. {remedy}."
            )
        completion_ids.append(ids[len(prompt_ids) :])
    return prompt_ids, completion_ids


def line_end_ids(vocabulary: Vocabulary) -> list[int]:
    """The tokens that start with a newline."""
    return [i for i, data in enumerate(vocabulary.token_bytes) if data and data.startswith(b"\n")]


def textless_ids(vocabulary: Vocabulary, rows: int) -> list[int]:
    """Special tokens and padded rows. They end a completion, or 4<unk>6 would read as 46."""
    own = [i for i, data in enumerate(vocabulary.token_bytes) if not data]
    return own + list(range(len(vocabulary.token_bytes), rows))


def stop_ids(vocabulary: Vocabulary, rows: int) -> list[int]:
    """The tokens that end a one-line rollout."""
    newlines = [i for i, data in enumerate(vocabulary.token_bytes) if data and b"\n" in data]
    return newlines + textless_ids(vocabulary, rows)
