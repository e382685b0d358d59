"""Whether two tokenizers cut the numbers and operators of a problem in the same places."""

import re
from collections import Counter

from data_gen.languages import EXAMPLE_END
from recovery.tokens.vocabulary import Vocabulary

_PARTS = {
    # A minus belongs to the number unless a word, a digit or a closing bracket comes before it.
    "number_splitting": re.compile(r"(?:(?<![\w)])[-−])?[0-9]+(?:[.,][0-9]+)*"),
    # It is an operator between two operands, and before a space, a bracket or the end.
    "operator_splitting": re.compile(r"[+*/×÷·^=<>%();]|(?<=[\w)])[-−](?=[0-9])|[-−](?![^\s(])"),
}


def compare_splitting(original: Vocabulary, swapped: Vocabulary, text: str) -> dict[str, str]:
    """Return `alike`, `different` or `none` for the text's numbers, and for its operators.

    The cuts at both ends count, so a sign or digit that joins the space before it is different.
    """
    # The text is read as if it followed a shot, so that no prefix space enters.
    text = EXAMPLE_END + text
    before, after = _cuts(original, text), _cuts(swapped, text)
    found = {}
    for name, pattern in _PARTS.items():
        places = [i for part in pattern.finditer(text) for i in range(part.start(), part.end() + 1)]
        if not places:
            found[name] = "none"
        elif all(before[place] == after[place] for place in places):
            found[name] = "alike"
        else:
            found[name] = "different"
    return found


def _cuts(vocabulary: Vocabulary, text: str) -> Counter[int]:
    """Count the tokens that start at each character. One that is written as bytes has several."""
    return Counter(start for start, _ in vocabulary.backend.encode(text).offsets)
