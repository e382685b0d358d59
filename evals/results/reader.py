"""Reading a file of results into typed columns."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from data_gen.base.errors import InputError
from data_gen.base.files import PathText
from data_gen.base.tables import Table, TableFile
from evals.results import lm_eval
from evals.results.columns import Results

_OPTIONAL: dict[str, Callable[[Table, str], Any]] = {
    "extracted": Table.booleans,
    "choice_correct": Table.booleans,
    "answer_logprob": Table.numbers,
    "digits": Table.integers,
    "carries": Table.integers,
    "task": Table.labels,
    "problem": Table.text,
    "prompt": Table.text,
    "answer": Table.text,
    "completion": Table.text,
}


def read_results(
    path: PathText,
    optional: Sequence[str] = tuple(_OPTIONAL),
    *,
    metric: str | None = None,
    filter: str | None = None,
) -> Results:
    """Read item, format and correct, and those `optional` columns that the file has values for.

    `metric` names the right/wrong column if it is not `correct`. `filter` chooses among the answer
    filters of an lm-evaluation-harness log.
    """
    file = TableFile(path)
    first = file.first_record()
    if lm_eval.is_sample_log(first):
        return lm_eval.read_sample_log(file, first, metric, filter)
    if filter is not None:
        raise InputError(
            f"{path} is not an lm-evaluation-harness sample log, so it has no filter {filter!r}. "
            "Leave out --filter."
        )
    correct = metric or "correct"
    table = file.read(["item", "format", correct], [name for name in optional if name != correct])
    columns = {
        "item": table.labels("item"),
        "format": table.labels("format"),
        "correct": table.booleans(correct),
    }
    for name in optional:
        if table.has_values(name):
            try:
                columns[name] = _OPTIONAL[name](table, name)
            except InputError as error:
                raise InputError(f"{error} Rename the column if it means something else.") from None
    return Results(table.source, pa.table(columns), table.rows, table.row_word)
