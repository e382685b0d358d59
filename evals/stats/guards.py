"""The ways in which a gap can close without the subject having recovered anything."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from evals.arms import ARMS
from evals.stats.cells import BothArms
from evals.stats.estimates import exceeds
from evals.stats.findings import Guard, GuardEffect
from evals.stats.inputs import BitsPerByte, Run
from evals.stats.thresholds import LEAST_MIXED_GROUPS
from evals.stats.wording import share_text

EXTRACTION_MOVE = 0.02
FLOOR = 0.10
CEILING = 0.85
FORGETTING = 0.02


def damage(before: BothArms, after: BothArms, reference: float) -> Guard:
    held = held_share(before, after)
    gain = (after.subject.accuracy - before.subject.accuracy).test()
    change = (after.comparator.accuracy - before.comparator.accuracy).test()
    is_earned = _is_above(held, reference) and gain.shows(+1)
    # A share that is simply low claims nothing, so there is nothing to guard against.
    looks_good = _is_above(_share(before.gap.value, after.gap.value), reference)
    detail = (
        f"With the comparator held at its better score, {_better_comparator(before, after):.1%}, "
        f"the share is {_shown(held)}. The subject's own change is {_points(gain.value)}, which is "
        f"{'a' if gain.shows(+1) else 'no'} significant gain."
    )
    if change.shows(-1):
        detail += f" The comparator's is {_points(change.value)}, a significant loss."
    return _checked(
        not is_earned and (looks_good or change.shows(-1)),
        "blocks",
        detail,
        share_with_comparator_held=held,
        comparator_change=change.value,
        comparator_loss_p=change.p(-1),
        subject_gain=gain.value,
        subject_gain_p=gain.p(+1),
    )


def held_share(before: BothArms, after: BothArms) -> float | None:
    """Return the share that is left if a fall of the comparator does not count."""
    deficit = after.subject.accuracy.value - _better_comparator(before, after)
    return _share(before.gap.value, deficit)


def is_comparator_damaged(before: BothArms, after: BothArms, reference: float) -> bool:
    """Say whether its fall is significant, is most of the share, or lifts it past the reference."""
    if (after.comparator.accuracy - before.comparator.accuracy).test().shows(-1):
        return True
    share, held = _share(before.gap.value, after.gap.value), held_share(before, after)
    if share is None or held is None:
        return False
    is_most = exceeds(share, 0) and exceeds(share / 2, held)
    return is_most or (exceeds(share, reference) and not exceeds(held, reference))


def _better_comparator(before: BothArms, after: BothArms) -> float:
    return max(before.comparator.accuracy.value, after.comparator.accuracy.value)


def extraction(before: BothArms, after: BothArms, reference: float) -> Guard:
    if not (before.has("extracted") and after.has("extracted")):
        return _not_checked("blocks", "Not every file has the column `extracted`.")
    first, second = ([arm.values("extracted") for arm in s.arms] for s in (before, after))
    moves = [float(new.mean() - old.mean()) for old, new in zip(first, second, strict=True)]
    common = (first[0] & first[1] & second[0] & second[1]).astype(bool)  # [seed, prompt]
    share = _share(
        float(np.broadcast_to(before.differences, common.shape)[common].sum()),
        float(after.differences[common].sum()),
    )
    return _checked(
        exceeds(max(map(abs, moves)), EXTRACTION_MOVE) and not _is_above(share, reference),
        "blocks",
        f"The extraction rate moved by {_points(moves[0])} for the subject and "
        f"{_points(moves[1])} for the comparator. On the {common.mean():.1%} of prompts extracted "
        f"in all four cells, the share is {share_text(share)}"
        + (", as the subject was not behind on them." if share is None and common.any() else "."),
        subject_move=moves[0],
        comparator_move=moves[1],
        extracted_in_all=float(common.mean()),
        share_on_extracted=share,
    )


def likelihood(before: BothArms, after: BothArms) -> Guard:
    if before.choice_gap is None or after.choice_gap is None:
        return _not_checked("blocks", "Not every file has the column `choice_correct`.")
    change = (after.choice_gap - before.choice_gap).test()
    return _checked(
        change.shows(-1),
        "blocks",
        f"The forced-choice deficit went from {_points(before.choice_gap.value)} to "
        f"{_points(after.choice_gap.value)}, which is {'a' if change.shows(-1) else 'no'} "
        "significant widening.",
        deficit_before=before.choice_gap.value,
        deficit_after=after.choice_gap.value,
        widening_p=change.p(-1),
    )


def floor(after: BothArms) -> Guard:
    subject, comparator = (arm.accuracy.value for arm in after.arms)
    return _checked(
        exceeds(FLOOR, max(subject, comparator)),
        "blocks",
        f"Afterwards the subject scores {subject:.1%} and the comparator {comparator:.1%}; "
        f"the floor is {FLOOR:.0%}.",
        subject_accuracy=subject,
        comparator_accuracy=comparator,
    )


def signal(runs: Sequence[Run]) -> Guard:
    known = [run.mixed_groups for run in runs if run.mixed_groups]
    shares = {
        arm: fmean(groups[arm] for groups in known if arm in groups)
        for arm in ARMS
        if any(arm in groups for groups in known)
    }
    fired = any(exceeds(LEAST_MIXED_GROUPS, share) for share in shares.values())
    if len(shares) < len(ARMS) and not fired:
        if shares:
            return _not_checked("cannot_refute", "Only one arm's rewards are on record.")
        return _not_checked("cannot_refute", "No rewards are on record; only GRPO has them.")
    listed = " and ".join(f"{share:.1%} of the {arm}'s groups" for arm, share in shares.items())
    return _checked(
        fired,
        "cannot_refute",
        f"Rewards were mixed in {listed}; under {LEAST_MIXED_GROUPS:.0%} is too little to learn "
        "from.",
        **{f"{arm}_mixed_groups": share for arm, share in shares.items()},
    )


def ceiling(before: BothArms, after: BothArms, reference: float) -> Guard:
    comparator = after.comparator.accuracy.value
    share = _share(before.log_odds_gap.value, after.log_odds_gap.value)
    return _checked(
        exceeds(comparator, CEILING) and not _is_above(share, reference),
        "qualifies",
        f"Afterwards the comparator scores {comparator:.1%}; above {CEILING:.0%}, gaps shrink for "
        f"lack of room. On the log-odds scale the share is {_shown(share)}.",
        comparator_accuracy=comparator,
        log_odds_share=share,
    )


def forgetting(before: BitsPerByte | None, runs: Sequence[Run]) -> Guard:
    changes = {}
    for arm, languages in (before or {}).items():
        for language, bits in languages.items():
            later = [(run.bits_per_byte or {}).get(arm, {}).get(language) for run in runs]
            known = [value for value in later if value is not None]
            if known and bits > 0:
                # A model that diverged scores NaN, which no comparison would catch.
                change = np.nan_to_num(fmean(known) / bits - 1, nan=np.inf, posinf=np.inf)
                changes[arm, language] = float(change)
    if not changes:
        return _not_checked("warns", "Bits per byte were not measured both before and after.")
    (arm, language), worst = max(changes.items(), key=lambda entry: entry[1])
    return _checked(
        exceeds(worst, FORGETTING),
        "warns",
        f"The worst change in bits per byte is {worst:+.1%}, for the {arm} on {language}; "
        f"the limit is {FORGETTING:+.0%}.",
        worst_change=worst,
    )


def _share(before: float, after: float) -> float | None:
    """Return None unless the subject was behind, since a share needs a deficit to be of."""
    return 1 - after / before if before < 0 else None


def _is_above(share: float | None, reference: float) -> bool:
    return share is not None and exceeds(share, reference)


def _shown(share: float | None) -> str:
    return "undefined, as the subject was not behind" if share is None else share_text(share)


def _points(difference: float) -> str:
    return f"{100 * difference:+.1f} points"


def _checked(fired: bool, effect: GuardEffect, detail: str, **figures: float | None) -> Guard:
    return Guard("fired" if fired else "passed", effect, figures, detail)


def _not_checked(effect: GuardEffect, detail: str) -> Guard:
    return Guard("not_checked", effect, {}, detail)
