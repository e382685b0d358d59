"""The public names that live in the other two packages."""

from data_gen.base.errors import InputError, StageFailed
from data_gen.base.references import Model
from data_gen.corpus.text import Text
from evals.compare import compare
from evals.grader import grade
from evals.pilot import power
from evals.report import report

__all__ = ["InputError", "Model", "StageFailed", "Text", "compare", "grade", "power", "report"]
