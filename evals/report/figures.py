"""A Chart as SVG or PDF, with the same bytes every time, whatever the user's matplotlibrc."""

import io
import warnings
from typing import Any, Literal

import matplotlib.style
from matplotlib.figure import Figure

from evals.report.document import Chart

# This fits one column of a paper, and is legible on a phone without a second layout.
WIDTH_INCHES = 4.8
INK = "#1d2430"
GREY = "#667080"

_STYLE: dict[str, Any] = {
    "font.size": 9.5,
    # Text is measured in the first, which Matplotlib ships. The others are no wider.
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.parse_math": False,
    "text.color": INK,
    "axes.labelcolor": GREY,
    "axes.edgecolor": "#b9c0cb",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e8ebf0",
    "xtick.color": "#b9c0cb",
    "ytick.color": "#b9c0cb",
    "xtick.labelcolor": GREY,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "tokenizer-recovery",
    # Journals refuse the default, Type 3 fonts.
    "pdf.fonttype": 42,
}
_NO_DATE: dict[str, dict[str, None]] = {
    "svg": {"Date": None, "Creator": None},
    "pdf": {"CreationDate": None},
}


def draw(chart: Chart, kind: Literal["svg", "pdf"]) -> bytes:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        if kind == "svg":
            # The browser draws the text, with fonts of its own.
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(WIDTH_INCHES, chart.height_inches), layout="constrained")
        chart.draw(figure.add_subplot())
        out = io.BytesIO()
        figure.savefig(out, format=kind, metadata=_NO_DATE[kind])
    return out.getvalue()
