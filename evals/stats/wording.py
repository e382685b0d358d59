"""How a sentence gives a share or a p-value. It imports nothing, so that --help stays quick."""

# A ratio beyond this says only that its denominator was near zero, so its digits would mislead.
WILDEST_SHARE = 5.0


def is_wild(share: float) -> bool:
    return abs(share) > WILDEST_SHARE


def share_text(share: float | None) -> str:
    if share is None:
        return "undefined"
    if is_wild(share):
        return f"over {WILDEST_SHARE:.0%}" if share > 0 else f"under {-WILDEST_SHARE:.0%}"
    # Rounding noise must not give a zero a sign.
    return f"{round(share, 12) + 0.0:.1%}"


def p_value(p: float | None) -> str:
    if p is None:
        return "p undefined"
    if p < 1e-4:
        return "p < 0.0001"
    return f"p = {p:.4f}" if p < 0.1 else f"p = {p:.2g}"
