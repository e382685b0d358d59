"""Whether two tokenizers cut the numbers and operators of a problem in the same places."""

import re
from collections import Counter

from data_gen.languages import EXAMPLE_END
from recovery.tokens.vocabulary import Vocabulary

_PARTS = {
    "number_splitting": re.compile(r"(?:(?<![\w)])[-−])?[0-9]+(?:[.,][0-9]+)*"),
    "operator_splitting": re.compile(r"[+*/×÷·^=<>%();]|(?<=[\w)])[-−](?=[0-9])|[-−](?![^\s(])"),
}


def compare_splitting(original: Vocabulary, swapped: Vocabulary, text: str) -> dict[str, str]:
    """`alike`, `different` or `none`, for the text's numbers and for its operators.

    The cuts at both ends count, so a sign or digit that joins the space before it is different.
    """
    # As after a shot, so that no prefix space enters.
    text = EXAMPLE_END + text
    before, after = _cuts(original, text), _cuts(swapped, text)
    found = {}
    for name, pattern in _PARTS.items():
        places = [i for part in pattern.finditer(text) for i in range(part.start(), part.end() + 1)]
        is_alike = all(before[place] == after[place] for place in places)
        found[name] = "none" if not places else "alike" if is_alike else "different"
    return found


def _cuts(vocabulary: Vocabulary, text: str) -> Counter[int]:
    """How many tokens start at each character: several, where it is written as its bytes."""
    return Counter(start for start, _ in vocabulary.backend.encode(text).offsets)
