"""The calculator's micro-steps for each operation. docs/numbers.md has both grammars."""

from collections.abc import Iterable


def _backwards(number: int, width: int) -> str:
    return f"{number:0{width}}"[::-1]


def _sign(result: int) -> str:
    return "<neg>" if result < 0 else "<pos>"


def _state(a: int, b: int) -> str:
    return f"<state>{_backwards(abs(a), 3)}{_backwards(abs(b), 3)}"


def plain_sum(a: int, b: int) -> str:
    subtracts = a * b < 0
    x, y = sorted((abs(a), abs(b)), reverse=True) if subtracts else (abs(a), abs(b))
    return f"{'<sub>' if subtracts else '<add>'}{_sign(a + b)}{_columns(x, y, subtracts)}"


def split_sum(a: int, b: int) -> str:
    """Return a sum's trace, whose sign follows a comparison of the magnitudes by columns."""
    subtracts = a * b < 0
    text = f"{'<sub>' if subtracts else '<add>'}{_state(a, b)}"
    larger = 0  # It is 1 or 2 for the operand that is larger so far.
    for p, q in zip(_backwards(abs(a), 3), _backwards(abs(b), 3), strict=True):
        if p != q:
            larger = 1 if p > q else 2
        text += f"<term>{p}{q}{larger}"
    x, y = sorted((abs(a), abs(b)), reverse=True)
    return f"{text}{_sign(a + b)}{_columns(x, y, subtracts)}"


def _columns(x: int, y: int, subtracts: bool) -> str:
    text, carry, digits = _state(x, y), 0, ""
    for p, q in zip(_backwards(x, 3), _backwards(y, 3), strict=True):
        out, digit = divmod(int(p) + (-1 if subtracts else 1) * (int(q) + carry), 10)
        text += f"<step>{p}{q}{carry}<col>{digit}{abs(out)}"
        carry, digits = abs(out), f"{digits}{digit}"
    return f"{text}<ans>{digits}{carry}"


def product(a: int, b: int) -> str:
    first, second = _backwards(abs(a), 3), _backwards(abs(b), 3)
    text, carry, digits = f"<mul>{_sign(a * b)}{_state(a, b)}", 0, ""
    for column in range(5):
        text += f"<step>{_backwards(carry, 2)}"
        total = carry
        for i in range(max(0, column - 2), min(column, 2) + 1):
            p, q = int(first[i]), int(second[column - i])
            total += p * q
            text += f"<term>{p}{q}{_backwards(p * q, 2)}{_backwards(total, 3)}"
        carry, digit = divmod(total, 10)
        text += f"<col>{digit}{_backwards(carry, 2)}"
        digits += str(digit)
    return f"{text}<ans>{digits}{carry}"


def plain_quotient(a: int, b: int) -> str:
    text, rest, digits = f"<div>{_sign(a * b)}<state>{abs(a):03}{abs(b):03}", 0, ""
    for digit in f"{abs(a):03}0000":
        part = 10 * rest + int(digit)
        times, left = divmod(part, abs(b))
        text += f"<step>{rest:03}{digit}{part:04}<qmul>{times}{times * abs(b):04}<rem>{left:03}"
        rest, digits = left, f"{digits}{times}"
    whole, thousandths = divmod((int(digits) + 5) // 10, 1000)
    return f"{text}<round>{digits}<ans>{whole:03}.{thousandths:03}"


def split_quotient(a: int, b: int, guesses: Iterable[int | None] = ()) -> str:
    """Return a quotient's trace, in which each digit is guessed and then checked.

    So a near tie needs no exact comparison. The guess is the nearest digit. One from `guesses`
    takes its place if the check can mend it.
    """
    text, divisor = f"<div>{_sign(a * b)}{_state(a, b)}", abs(b)
    rest, digits, given = 0, "", iter(guesses)
    for digit in f"{abs(a):03}0000":
        part = 10 * rest + int(digit)
        times, rest = divmod(part, divisor)
        guess = next(given, None)
        if guess is None or guess not in (times, times + 1):
            guess = min(9, times + 1) if 2 * rest >= divisor else times
        left = part - guess * divisor
        added_back = 1 if left < 0 else 0
        text += (
            f"<step>{_backwards(part, 4)}<mul>{guess}<term>{_carried(0, divisor, guess, 3)}"
            f"<sub>{_carried(part, guess * divisor, -1, 4)}"
            f"<rem>{_carried(left % 1000, divisor, added_back, 3)}<col>{times}"
        )
        digits += str(times)
    whole, thousandths = divmod((int(digits) + 5) // 10, 1000)
    rounding = _carried(int(digits), 5, 1, 7)
    return f"{text}<round>{digits[::-1]}<add>{rounding}<ans>{whole:03}.{thousandths:03}"


def _carried(x: int, y: int, times: int, width: int) -> str:
    """Write the digits of x + times * y from the units on, each with its carry or borrow."""
    text, carry = "", 0
    for p, q in zip(_backwards(x, width), _backwards(y, width), strict=True):
        carry, digit = divmod(int(p) + times * int(q) + carry, 10)
        text += f"{digit}{abs(carry)}"
    return text
