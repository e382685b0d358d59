"""A prompt for each outcome before post-training, by a rule that cannot pick and choose."""

import numpy as np

from evals.report.content.outcomes import After
from evals.report.shapes import GradedCompletion, SampledPrompt
from evals.results import Pair, Results


def samples(before: Pair, after: After) -> list[SampledPrompt]:
    """Take the first prompt of each outcome, with the formats in turn, and each first seed."""
    # The arrays follow the subject's file. A row's rank finds its prompt in any other file.
    ranks = np.argsort(before.subject.keys.order)  # [row]
    subject = before.subject.column("correct")
    comparator = before.comparator.column("correct")[before.comparator.keys.order[ranks]]
    outcomes = [
        ~subject & comparator,
        subject & ~comparator,
        ~subject & ~comparator,
        subject & comparator,
    ]
    formats = before.subject.levels("format")
    found: list[SampledPrompt] = []
    for turn, outcome in enumerate(outcomes):
        if not outcome.any():
            continue
        preferred = outcome & (before.subject.column("format") == formats[turn % len(formats)])
        index = int((preferred if preferred.any() else outcome).argmax())
        row, rank = before.subject.row(index), ranks[index]
        found.append(
            {
                "item": row["item"],
                "format": row["format"],
                "task": row["task"],
                "prompt": row["prompt"],
                "answer": row["answer"],
                "before": _completions(before, rank),
                "methods": {name: _completions(pairs[0], rank) for name, pairs in after.items()},
            }
        )
    return found


def _completions(pair: Pair, rank: int) -> dict[str, GradedCompletion]:
    def completion(results: Results) -> GradedCompletion:
        row = results.row(int(results.keys.order[rank]))
        # A model that wrote nothing at all has no column of completions.
        text = row.get("completion", "")
        return {"completion": text, "extracted": row["extracted"], "correct": row["correct"]}

    return {"subject": completion(pair.subject), "comparator": completion(pair.comparator)}
