"""Counting generated examples' tokens without tokenizing them, where every digit stands alone.

No token then reaches across a digit, and the few texts between numbers come again and again.
Training counts its schedule afresh, by the tokenizer itself.
"""

import re
from collections.abc import Sequence
from functools import cache
from string import digits

from data_gen.examples import Example
from data_gen.languages import EXAMPLE_END
from recovery.posttraining.schedule import Meter
from recovery.tokens.vocabulary import Vocabulary

_NUMBER = re.compile("[0-9]+")
_DIGIT = re.compile(b"[0-9]")
# A normaliser could still look across a digit, so the first examples are counted both ways.
_CHECKED = 300


def quickened(meter: Meter) -> Meter:
    """For generated problems. A user's own texts hardly repeat."""
    if type(meter) is Meter and _has_lone_digits(meter.vocabulary):
        return _BetweenDigits(meter)
    return meter


def _has_lone_digits(vocabulary: Vocabulary) -> bool:
    found = {one for one in vocabulary.token_bytes if one and _DIGIT.search(one)}
    return found == {digit.encode() for digit in digits}


class _BetweenDigits(Meter):
    def __init__(self, meter: Meter) -> None:
        super().__init__(meter.vocabulary, meter.step)
        tokens = cache(lambda text: len(self.vocabulary.encode(text)))
        # A zero stands for the neighbouring number. Each count is less the text's characters.
        self._first = cache(lambda text: tokens(f"{text}0") - 1 - len(text))
        self._inner = cache(lambda text: tokens(f"0{text}0") - tokens("00") - len(text))
        self._last = cache(lambda text: tokens(f"0{text}") - tokens("0") - len(text))
        # The texts round an answer's start. Each is tokenized once, which refuses a joined one.
        self._seams: set[tuple[str, str]] = set()
        self._checked, self._agrees = 0, True

    def lengths(self, examples: Sequence[Example]) -> list[tuple[int, int]]:
        if not self._agrees:
            return super().lengths(examples)
        found = list(map(self._quickly, examples))
        if self._checked < _CHECKED:
            self._checked += len(examples)
            true = super().lengths(examples)
            self._agrees = all(own in (None, one) for own, one in zip(found, true, strict=True))
            return true
        others = [one for one, known in zip(examples, found, strict=True) if not known]
        counted = iter(super().lengths(others))
        return [known or next(counted) for known in found]

    def _quickly(self, example: Example) -> tuple[int, int] | None:
        completion = example.completion + EXAMPLE_END
        prompt, answer = _NUMBER.split(example.prompt), _NUMBER.split(completion)
        if example.turns or len(prompt) == 1 or len(answer) == 1:
            return None
        if (seam := (prompt[-1], answer[0])) not in self._seams:
            self._seams.add(seam)
            return None
        start = len(example.prompt) + self._first(prompt[0]) + sum(map(self._inner, prompt[1:-1]))
        rest = sum(map(self._inner, ["".join(seam), *answer[1:-1]])) + self._last(answer[-1])
        return start + self._last(prompt[-1]), len(completion) + rest - self._last(prompt[-1])
