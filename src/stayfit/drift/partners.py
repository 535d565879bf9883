"""Faults that show only between columns: a bad join keeps a distribution and breaks a relation.

A column's partners are the columns that moved with it in the training rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stayfit.drift.fault import Fault
from stayfit.drift.relations import correlation, reweighted, tally
from stayfit.drift.scan import Scan
from stayfit.drift.statistics import total_variation
from stayfit.errors import quoted
from stayfit.table.profile import ColumnProfile, Profile

STRONGEST = 3  # partners by which a column is judged
MIN_PARTNERS = 2  # with one, either of the two columns could be the broken one
MIN_CORRELATION, CHANCE = 0.15, 6  # a partner needs max(0.15, 6 / √rows)
BROKEN = 0.5  # of the expected correlation
# Where a relation never moved and neither column has, a smaller fall is already a fault.
WEAKENED, STEADY, UNMOVED, SIGMAS = 0.7, 0.6, 0.1, 4
STRONG, GONE = 0.3, 0.15  # a correlation, and the share of it that is left
RELABELLED_DISTANCE = 0.2
RELABELLED_LEVELS = 6  # with fewer, natural drift can swap frequencies by chance
RELABELLED_ROWS = 100  # fewer show no set of frequencies


@dataclass(frozen=True)
class Partner:
    """A column's relation to another, in training and in the batch."""

    column: int  # the other one, by its position in the profile
    low: float
    high: float
    expected: float
    observed: float
    usable: bool  # strong enough to judge by
    steady: bool
    broken: bool

    @property
    def kept(self) -> float:
        """The share of the expected correlation that the batch has."""
        return self.observed / self.expected


type Partners = Mapping[int, Sequence[Partner]]  # by column, strongest first
type Faults = dict[int, tuple[Fault, Sequence[Partner]]]  # by column, with the evidence


def measure_partners(profile: Profile, scans: Mapping[int, Scan], rows: int) -> Partners:
    """Every stored relation between two scanned columns, as the batch shows it."""
    partners: dict[int, list[Partner]] = {column: [] for column in scans}
    scanned = np.isin(profile.relations.pairs, [*scans]).all(axis=1)
    relations = profile.relations.take(np.flatnonzero(scanned))
    if not len(relations.pairs):
        return partners
    codes = np.array([scans[column].codes for column in sorted(scans)])
    positions = np.searchsorted(sorted(scans), relations.pairs)
    joints = tally(codes, positions, relations.joints.shape[1])
    observed = correlation(joints, relations.axes)
    low, high = relations.ranges.T
    expected = np.minimum(low, correlation(reweighted(relations.joints, joints), relations.axes))
    noise = 1 / np.sqrt(min(rows, codes.shape[1], profile.rows))
    usable = expected >= max(MIN_CORRELATION, CHANCE * noise)
    effects = np.array([scans[column].effect for column in sorted(scans)])[positions].max(axis=1)
    steady = (expected >= STEADY * high) & (effects < UNMOVED)
    usual = correlation(relations.joints, relations.axes)
    weakened = steady & (observed < np.minimum(WEAKENED * usual, expected - SIGMAS * noise))
    broken = usable & ((observed < BROKEN * expected) | weakened)
    facts = low, high, expected, observed, usable, steady, broken
    described = list(zip(*(fact.tolist() for fact in facts), strict=True))
    for pair in np.argsort(-expected, kind="stable"):
        first, second = relations.pairs[pair].tolist()
        partners[first].append(Partner(second, *described[pair]))
        partners[second].append(Partner(first, *described[pair]))
    return partners


def trusted(partners: Sequence[Partner], excluded: set[int]) -> list[Partner]:
    """The strongest usable partners that are not excluded."""
    usable = [each for each in partners if each.usable and each.column not in excluded]
    return usable[:STRONGEST]


def broken_relations(
    profile: Profile, scans: Mapping[int, Scan], partners: Partners, excluded: set[int]
) -> Faults:
    """The columns to blame for broken relations. ``excluded`` ones are no evidence."""
    names = [entry.column.name for entry in profile.columns]
    found: Faults = {}
    for column in partners.keys() - excluded:
        evidence = trusted(partners[column], excluded)
        if fault := _relabelled(profile.columns[column], scans[column], evidence):
            found[column] = fault, evidence
    while suspects := _suspects(partners, excluded | found.keys()):
        # The worst goes first, and is then excluded: it may be why the others look broken.
        group, evidence = max(suspects, key=lambda suspect: _correlation_lost(suspect[1]))
        named = quoted(dict.fromkeys(names[each.column] for each in evidence[:STRONGEST]))
        lost = float(np.clip(1 - np.mean([each.kept for each in evidence]), 0, 1))
        moves = "no longer moves" if lost > 2 / 3 else f"moves {lost:.0%} less"
        fault = Fault("relation", f"{moves} with {named}: a bad join?", lost)
        found |= dict.fromkeys(group, (fault, evidence[:STRONGEST]))
    return found


def _correlation_lost(evidence: Sequence[Partner]) -> float:
    return sum(each.expected - each.observed for each in evidence)


def _suspects(partners: Partners, excluded: set[int]) -> list[tuple[set[int], list[Partner]]]:
    """Single columns whose relations are all broken, or else groups that broke together."""
    suspects = []
    for column in sorted(partners.keys() - excluded):
        evidence = trusted(partners[column], excluded)
        if _is_conclusive(evidence, partners, excluded):
            suspects.append(({column}, evidence))
    if suspects:
        return suspects
    groups = _connected_groups(partners, excluded)
    size = {column: len(group) for group in groups for column in group}
    for group in groups:
        outward = [
            each
            for column in sorted(group)
            for each in partners[column]
            if each.usable and each.steady and size.get(each.column, 0) > len(group)
        ]
        if len(group) > 1 and len(outward) >= STRONGEST:
            suspects.append((group, sorted(outward, key=lambda each: -each.expected)))
    return suspects


def _is_conclusive(evidence: Sequence[Partner], partners: Partners, excluded: set[int]) -> bool:
    """Whether a column's broken relations show that the fault is its own.

    That takes several, or a strong one that is gone while the partner keeps another.
    """
    if len(evidence) != 1:
        return len(evidence) >= MIN_PARTNERS and all(each.broken for each in evidence)
    (only,) = evidence
    partner_is_sound = any(not each.broken for each in trusted(partners[only.column], excluded))
    return partner_is_sound and only.expected >= STRONG and abs(only.kept) < GONE


def _connected_groups(partners: Partners, excluded: set[int]) -> list[set[int]]:
    """The sets of columns that intact relations still hold together."""
    intact = {
        column: {each.column for each in own if each.usable and not each.broken}
        for column, own in partners.items()
    }
    groups, left = [], partners.keys() - excluded
    while left:
        group, frontier = set(), {min(left)}
        while frontier:
            group |= frontier
            frontier = {other for column in frontier for other in intact[column]} - group - excluded
        groups.append(group)
        left -= group
    return groups


def _relabelled(old: ColumnProfile, scan: Scan, evidence: Sequence[Partner]) -> Fault | None:
    """Levels that swapped names keep their set of frequencies, each under another name."""
    if old.column.kind != "text" or old.history.runs or sum(scan.new.counts) < RELABELLED_ROWS:
        return None
    before, now = old.shares[:-3], scan.new.shares[:-3]
    distance = total_variation(before, now)
    if distance < max(RELABELLED_DISTANCE, 3 * old.history.wander):
        return None
    if total_variation(np.sort(before), np.sort(now)) > distance / 5:
        return None
    if evidence and not any(each.broken for each in evidence):
        return None
    if not evidence and len(before) < RELABELLED_LEVELS:
        return None
    return Fault("relabelled", "its levels have swapped frequencies: a new code table?")


def outside_range(
    profile: Profile, partners: Partners, consistent: set[int], differential: set[int]
) -> Faults:
    """The strict rule: a differential column must keep its correlation with a consistent one."""
    found: Faults = {}
    for column in differential & partners.keys():
        candidates = [each for each in partners[column] if each.column in consistent]
        best = max(candidates, key=lambda each: each.low + each.high, default=None)
        if best and not best.low <= best.observed <= best.high:
            reason = (
                f'its correlation with "{profile.columns[best.column].column.name}" is '
                f"{best.observed:.2f}, outside the training range of "
                f"{best.low:.2f} to {best.high:.2f}"
            )
            lost = float(np.clip(1 - best.observed / max(best.low, 1e-9), 0, 1))
            found[column] = Fault("relation", reason, lost), [best]
    return found
