"""Answers that are formulas, written between dollar signs and compared by math-verify.

math-verify alone accepts anything of equal value, so it would reward copying "(x+1)^2" from a
question that asks to expand it. Here a formula must also be made of the answer's own digits and
letters, each as often, in any order and notation. That also bounds what has to be evaluated.
"""

import re
import threading
from collections import Counter
from functools import lru_cache
from typing import Any

from data_gen.base.errors import InputError

_TIMEOUT_SECONDS = 30
_DECLARED = re.compile(r"\$[^\S\r\n]*+[^$\r\n]+\$")
_WRAPPING = re.compile(r"\$|\\[()\[\]]|\\[,;!]|\.\s*$")
_TOKEN = re.compile(r"\\[a-zA-Z]+|\S")
_NOTATION = {
    *(r"\frac", r"\dfrac", r"\tfrac", r"\cdot", r"\times", r"\div"),
    *(r"\le", r"\leq", r"\ge", r"\geq", r"\lt", r"\gt"),
    *(r"\left", r"\right", r"\boxed", r"\displaystyle", r"\mathrm", r"\operatorname"),
}
_FUNCTION = re.compile(r"(?<![\\a-zA-Z])(sin|cos|tan|log|ln|exp|pi)(?![a-zA-Z])")
_ROOT = re.compile(r"(?<![\\a-zA-Z])sqrt\(([^()]*)\)")
_EXPONENT = re.compile(r"\^([0-9]{2,})")
_COMMAND = re.compile(r"\\[a-zA-Z]+")
_WORD = re.compile(r"(?<![\\a-zA-Z])[^\W\d_]{3,}")
_TYPED = str.maketrans(
    {"−": "-", "×": r"\times ", "·": r"\cdot ", "⋅": r"\cdot ", "÷": r"\div ", "π": r"\pi "}
    | {"≠": r"\neq ", "≤": r"\leq ", "≥": r"\geq ", "±": r"\pm ", "∞": r"\infty ", "∪": r"\cup "}
    | {"°": r"^\circ ", "α": r"\alpha ", "β": r"\beta ", "θ": r"\theta "}
)
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
# These map other ways to write a thing to the way that math-verify is given.
_SYNONYMS = {
    r"\\ne(?![a-zA-Z])|!=": r"\\neq ",
    r"\\([lg])eqslant": r"\\\1eq",
    r"\\cfrac": r"\\frac",
    r"\\degree": r"^\\circ",
    r"√\s*(?:\(([^()]*)\)|\{([^{}]*)\}|([0-9.]+|[a-zA-Z]))": r"\\sqrt{\1\2\3}",
    r"\\(?:text|textbf|mathbf|mbox)\{\s*(\(?[a-zA-Z]\)?|[0-9.]+)\s*\}": r"{\1}",
}


def is_formula(answer: object) -> bool:
    return isinstance(answer, str) and bool(_DECLARED.fullmatch(answer))


def looks_like_formula(text: str, answer: str) -> bool:
    """Return whether the text has terms, closes its brackets, and holds no prose."""
    text = _latex(text)
    closes = sum(map(text.count, "([{")) == sum(map(text.count, ")]}"))
    letters = set(_latex(answer))
    has_prose = any(not letters.issuperset(word) for word in _WORD.findall(text))
    return bool(_terms(text)) and closes and not has_prose


def check_formula(answer: str) -> None:
    """Refuse what math-verify cannot read, or would misread."""
    latex = _latex(answer)
    letters = set(_COMMAND.sub("", latex))
    if twins := sorted(c for c in letters if c.isupper() and c.lower() in letters):
        raise InputError(
            f"the answer {answer!r} uses {twins[0]} and {twins[0].lower()}, which math-verify "
            "takes for one symbol. Rename one."
        )
    if re.search("[0-9],[0-9]", latex) and not re.match(r"(\\left)?([(\[]|\\\{)", latex):
        raise InputError(
            f"the answer {answer!r} has a comma between digits. In a formula, write decimals with "
            "a point, thousands without a separator, and a space after a list's commas."
        )
    if not _parse(latex):
        raise InputError(f"math-verify cannot read the answer {answer!r}. Correct its LaTeX.")


def same_formula(text: str, answer: str) -> bool:
    """Return whether the text has both the answer's value and its terms."""
    given, expected = _latex(text), _latex(answer)
    check_formula(answer)
    if _terms(given) != _terms(expected):
        return False
    # The default would round decimals to six places.
    return given == expected or _call(
        "verify", text, _parse(expected), _parse(given), float_rounding=15
    )


def _latex(text: str) -> str:
    text = _WRAPPING.sub(" ", text.translate(_TYPED).replace("**", "^"))
    lowered = str.maketrans(_RAISED, "0123456789-")
    text = re.sub(f"[{_RAISED}]+", lambda power: f"^{{{power[0].translate(lowered)}}}", text)
    for written, usual in _SYNONYMS.items():
        text = re.sub(written, usual, text)
    text = _EXPONENT.sub(r"^{\1}", text)
    return _FUNCTION.sub(r"\\\1", _ROOT.sub(r"\\sqrt{\1}", text)).strip()


def _terms(latex: str) -> Counter[tuple[str, int]]:
    """Count digits, letters and named symbols, each with the number of exponents it stands in."""
    terms: Counter[tuple[str, int]] = Counter()
    heights, raised = [0], False
    for token in _TOKEN.findall(latex):
        if token in _NOTATION:
            continue
        height = heights[-1] + 1 if raised else heights[-1]
        if token in "([{":
            heights.append(height)
        elif token in ")]}":
            heights = heights[:-1] or [0]
        elif token.isalnum() or token in "!%" or len(token) > 1:
            terms[token, height] += 1
        raised = token == "^" or (raised and token == "-")
    return terms


@lru_cache(maxsize=100_000)
def _parse(latex: str) -> list[Any]:
    from math_verify import LatexExtractionConfig, LatexNormalizationConfig

    # With `units`, math-verify would drop a last variable that is named m, s or h.
    tidying = LatexNormalizationConfig(units=False, malformed_operators=True, boxed="all")
    return _call(
        "parse",
        latex,
        f"${latex}$",
        [LatexExtractionConfig(normalization_config=tidying)],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
    )


def _call(function: str, text: str, *arguments: Any, **options: Any) -> Any:
    """Call math-verify, and raise if it fails. Its default of a wrong answer would bias a score."""
    import math_verify
    from math_verify.errors import TimeoutException

    # Its timeout is a signal, which only the main thread can receive.
    is_main = threading.current_thread() is threading.main_thread()
    limit = "parsing_timeout" if function == "parse" else "timeout_seconds"
    options[limit] = _TIMEOUT_SECONDS if is_main else None
    try:
        return getattr(math_verify, function)(*arguments, raise_on_error=True, **options)
    except (Exception, TimeoutException) as error:  # SymPy raises every kind.
        raise InputError(
            f"math-verify failed on {text!r} ({type(error).__name__}), so it has no grade. "
            "Simplify or remove the problem with that answer."
        ) from error
