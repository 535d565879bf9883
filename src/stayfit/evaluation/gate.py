"""The gate: is it safe to ship the candidate?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stayfit.evaluation import harms
from stayfit.evaluation.audit import worse_audited
from stayfit.evaluation.cutoffs import worse_at_cutoffs
from stayfit.evaluation.findings import Finding, Verdict
from stayfit.evaluation.pair import ALPHA, CLEARLY, MIN_EVENTS, Pair, testable
from stayfit.options import Gate
from stayfit.report.blocks import show

WORSE_SHARE = 0.2  # of the margin, by which a candidate may be shown worse and not fail
UNCHANGED = 0.0005  # a change in the loss that would be shown as 0.0%
PERFECT = 0.01  # a ratio of log losses this small, with no row wrong, means nothing
POWER = 2.3  # rows for a test to succeed 4 times in 5, over those for half the time
WITHIN_REACH = 6  # times the rows at hand; to be told to wait for more is no advice


@dataclass(frozen=True)
class Decision:
    """A verdict, with why, and what to do if that is more than the usual."""

    verdict: Verdict
    reason: str
    advice: str = ""
    better: bool = False
    worse_domains: tuple[int, ...] = ()
    rows_needed: int | None = None


def run_tests(pair: Pair, gate: Gate, regressed: float, *, loss_only: bool = False) -> Decision:
    """Fail for any clear harm, pass if the loss is shown to be within the margin, or neither."""
    found = []
    if gate.max_regressed is not None and regressed > gate.max_regressed:
        found.append(f"{regressed:.2%} of the rows regress; the limit is {gate.max_regressed:.2%}.")
    if not testable(pair.class_counts.sum(axis=0)):
        return Decision("fail", found[0]) if found else _too_few(pair)
    if not (found or loss_only) and pair.identical:
        return Decision("pass", "Both models give the same predictions, so nothing would change.")
    change, domains = describe_change(pair), []
    if pair.shown_above(1 + WORSE_SHARE * gate.margin):
        found.insert(0, f"{change}, which chance does not explain.")
    if not loss_only:
        domains = harms.worse_groups(pair, pair.rows.domains[1], gate.margin)
        ranking = harms.worse_ranking(pair, gate.margin)
        recall = harms.worse_recall(pair)
        at_cutoffs = worse_at_cutoffs(pair, gate.margin)
        found += [*ranking, *at_cutoffs, *recall, *harms.worse_calibration(pair)][:3]
        if domains:
            found.append(harms.group_harm(pair, pair.rows.domains, domains, "In the domain"))
        found += worse_audited(pair, gate.margin)
    better = pair.shown_below(1.0)
    if found:
        return Decision("fail", " ".join(found), better=better, worse_domains=tuple(domains))
    if better:
        return Decision("pass", f"{change}, which chance does not explain.", better=True)
    if gate.margin and (_both_perfect(pair) or pair.shown_below(1 + gate.margin)):
        chance = "That could be chance, but" if np.diff(pair.mean_losses) < 0 else "Even so,"
        allowed = f"it is shown not to be worse by the {gate.margin:.0%} that would stop it"
        return Decision("pass", f"{change}. {chance} {allowed}.")
    return _undecided(pair, gate.margin)


def conclude(decision: Decision, pair: Pair, findings: Sequence[Finding]) -> Decision:
    """The verdict: that of the tests, unless a finding undermines it."""
    against = [finding for finding in findings if decision.verdict in finding.undermines]
    if not against or pair.identical:
        return decision
    measured = decision.reason if decision.verdict == "fail" else f"{describe_change(pair)}."
    reason = " ".join([measured, "But that does not settle it.", *(f.message for f in against)])
    advice = against[0].advice
    return replace(Decision("inconclusive", reason, advice), worse_domains=decision.worse_domains)


def describe_change(pair: Pair) -> str:
    old, new = pair.mean_losses
    relative = "lower" if new < old else "higher"
    if abs(new - old) <= UNCHANGED * old:
        relative = "the same"
    elif old:
        relative = f"{abs(new / old - 1):.1%} {relative}"
    return f"The candidate's {pair.loss_name} is {relative} ({show(new)} against {show(old)})"


def _both_perfect(pair: Pair) -> bool:
    right = all((model.decided == pair.rows.y).all() for model in (pair.old, pair.new))
    return right and pair.mean_losses[1] < PERFECT


def _too_few(pair: Pair) -> Decision:
    counts = pair.class_counts.sum(axis=0)
    classes = pair.rows.outcome.classes
    scarce = int(np.argsort(-counts, kind="stable")[min(len(counts), 2) - 1])
    count = counts[scarce]
    what = f'of the rows are "{classes[scarce]}"' if classes else "rows"
    if not count:
        reason = f"None {what}, and a test needs {MIN_EVENTS}. Add rows of that class."
        return Decision("inconclusive", reason)
    needed = math.ceil(len(pair.rows) * MIN_EVENTS / count)
    reason = (
        f"Only {count} {what}, and a test needs {MIN_EVENTS}. That takes about {needed:,} rows."
    )
    return Decision("inconclusive", reason, rows_needed=needed)


def _undecided(pair: Pair, margin: float) -> Decision:
    """Say how much worse the candidate could be, and whether waiting for rows would help."""
    rows, needed = len(pair.rows), _rows_needed(pair, margin)
    ratios = 1 + margin + np.array([0.01, 0.02, 0.05, 0.1, 0.15, 0.25, 0.45])
    worst = next((ratio - 1 for ratio in ratios if pair.shown_below(ratio)), None)
    at_worst = "much worse" if worst is None else f"up to {worst:.0%} worse"
    allowed = f"a pass allows {margin:.0%}" if margin else "a pass needs it to be better"
    reason = f"{describe_change(pair)}, but on {rows:,} rows it could be {at_worst}, and {allowed}."
    if needed and needed <= WITHIN_REACH * rows:
        return Decision(
            "inconclusive", f"{reason} About {needed:,} rows would settle it.", rows_needed=needed
        )
    advice = "Keep the baseline: a few more rows will not settle it."
    if worst is not None and margin:
        advice += f" If {worst:.0%} is a risk that you accept, margin={worst:.2g} would pass."
    return Decision("inconclusive", reason, advice, rows_needed=needed)


def _rows_needed(pair: Pair, margin: float) -> int | None:
    """The rows at which the difference that was measured would give a pass or a fail."""
    passing = pair.excess((1 + margin) * (1 - pair.bagging_lead))
    failing = pair.excess(1 + WORSE_SHARE * margin)
    factors = []
    if all(each.mean < 0 for each in passing):
        factors.append(max((each.above(ALPHA) / each.mean - 1) ** 2 for each in passing))
    if all(each.mean > 0 for each in failing):
        factors.append(max((each.below(CLEARLY) / each.mean - 1) ** 2 for each in failing))
    needed = len(pair.rows) * POWER * max(min(factors, default=math.inf), 1)
    return int(float(f"{needed:.2g}")) if needed < 1e12 else None
