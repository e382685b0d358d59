"""Measure what a tokenizer swap costs in arithmetic, and how much post-training wins back.

The names below are the Python interface; all else is internal. Each loads on first use.
"""

from typing import TYPE_CHECKING

from recovery.lazy import lazy_names

if TYPE_CHECKING:
    from data_gen.errors import InputError, StageFailed
    from evals.compare import compare
    from evals.grader import grade
    from evals.pilot import power
    from evals.report import report
    from recovery import numbers
    from recovery.arms.audit.auditing import audit
    from recovery.arms.export.writing import export
    from recovery.arms.transplant.swap import transplant
    from recovery.diagnosis.diagnosing import diagnose
    from recovery.diagnosis.doctor.examination import doctor
    from recovery.diagnosis.probing import probe
    from recovery.recipe.shipped import copy
    from recovery.study.planning import plan
    from recovery.study.running import run
    from recovery.study.status import status
    from recovery.study.weights import trim

__all__ = [
    "InputError",
    "StageFailed",
    "audit",
    "compare",
    "copy",
    "diagnose",
    "doctor",
    "export",
    "grade",
    "numbers",
    "plan",
    "power",
    "probe",
    "report",
    "run",
    "status",
    "transplant",
    "trim",
]

_HOMES = {
    "InputError": "data_gen.errors",
    "StageFailed": "data_gen.errors",
    "audit": "recovery.arms.audit.auditing",
    "compare": "evals.compare",
    "copy": "recovery.recipe.shipped",
    "diagnose": "recovery.diagnosis.diagnosing",
    "doctor": "recovery.diagnosis.doctor.examination",
    "trim": "recovery.study.weights",
    "export": "recovery.arms.export.writing",
    "grade": "evals.grader",
    "numbers": "recovery.numbers",
    "plan": "recovery.study.planning",
    "power": "evals.pilot",
    "probe": "recovery.diagnosis.probing",
    "report": "evals.report",
    "run": "recovery.study.running",
    "status": "recovery.study.status",
    "transplant": "recovery.arms.transplant.swap",
}
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
