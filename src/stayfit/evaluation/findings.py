"""Findings: what the gate's tests cannot vouch for. docs/findings.md explains each code."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["pass", "fail", "inconclusive"]
Code = Literal[
    "baseline_saw_rows",
    "baseline_may_have_seen_rows",
    "candidate_saw_rows",
    "training_period",
    "history_edited",
    "folds_lost",
    "no_newer_rows",
    "test_rows_in_history",
    "late_labels",
    "unlabelled_rows",
    "stray_times",
    "new_class",
    "rare_class",
    "likely_leak",
    "untested_domains",
    "recalibrated",
    "baseline_far_behind",
    "baseline_cannot_score",
    "doubtful_column",
    "history_broke",
    "fault_is_over",
    "fault_not_replayed",
    "protected_column_absent",
    "unused_columns",
    "not_slimmed",
    "interrupted",
]

FAVOURS_BASELINE: tuple[Verdict, ...] = ("fail", "inconclusive")
FAVOURS_CANDIDATE: tuple[Verdict, ...] = ("pass",)
SPOILS_THE_TEST: tuple[Verdict, ...] = ("pass", "fail", "inconclusive")


@dataclass(frozen=True)
class Finding:
    """Something that the model's owner should know.

    Attributes
    ----------
    code
        A stable name for its kind.
    message
        What was found, in plain words.
    undermines
        The verdicts that cannot be trusted because of it. They become inconclusive.
    advice
        What to do when it has undermined the verdict.
    """

    code: Code
    message: str
    undermines: tuple[Verdict, ...] = ()
    advice: str = ""


def notes_of(findings: Iterable[Finding]) -> list[str]:
    return [finding.message for finding in findings]
