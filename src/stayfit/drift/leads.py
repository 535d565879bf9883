"""Faults that show only between columns: a bad join keeps a distribution and breaks a relation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stayfit.drift.finding import Fault
from stayfit.drift.relations import correlation, reweighted, tally
from stayfit.drift.scan import Scan
from stayfit.drift.statistics import total_variation
from stayfit.errors import quoted
from stayfit.table.profile import ColumnProfile, Profile

LEADS, MIN_LEADS = 3, 2  # with one lead, either of the two columns could be the broken one
MIN_CORRELATION, CHANCE = 0.15, 6  # a lead needs max(0.15, 6 / √rows)
BROKEN = 0.5  # of the expected correlation
# Where a relation never moved and neither column has, a smaller fall is already a fault.
WEAKENED, STEADY, UNMOVED, SIGMAS = 0.7, 0.6, 0.1, 4
STRONG, GONE = 0.3, 0.15  # a correlation, and the share of it that is left
RELABELLED_DISTANCE = 0.2
RELABELLED_LEVELS = 6  # with fewer, natural drift can swap frequencies by chance
RELABELLED_ROWS = 100  # fewer show no set of frequencies


@dataclass(frozen=True)
class Lead:
    """A column's relation to another, in training and in the batch."""

    partner: int
    low: float
    high: float
    expected: float
    observed: float
    usable: bool  # strong enough to judge by
    steady: bool
    broken: bool

    @property
    def kept(self) -> float:
        return self.observed / self.expected


Leads = Mapping[int, Sequence[Lead]]  # by column, strongest first


def measure_leads(profile: Profile, scans: Mapping[int, Scan], rows: int) -> Leads:
    """Every stored relation between two scanned columns, as the batch shows it."""
    leads: dict[int, list[Lead]] = {column: [] for column in scans}
    scanned = np.isin(profile.relations.pairs, [*scans]).all(axis=1)
    relations = profile.relations.take(np.flatnonzero(scanned))
    if not len(relations.pairs):
        return leads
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
    facts = zip(low, high, expected, observed, usable, steady, broken, strict=True)
    described = [[value.item() for value in fact] for fact in facts]
    for pair in np.argsort(-expected, kind="stable"):
        first, second = relations.pairs[pair].tolist()
        leads[first].append(Lead(second, *described[pair]))
        leads[second].append(Lead(first, *described[pair]))
    return leads


def trusted(leads: Sequence[Lead], barred: Mapping[int, object] | set[int]) -> list[Lead]:
    """The strongest usable leads, among the columns that may lead."""
    return [lead for lead in leads if lead.usable and lead.partner not in barred][:LEADS]


def broken_relations(
    profile: Profile, scans: Mapping[int, Scan], leads: Leads, barred: set[int]
) -> dict[int, tuple[Fault, Sequence[Lead]]]:
    """The columns to blame for broken relations, each with the leads that show it."""
    names = [entry.column.name for entry in profile.columns]
    found: dict[int, tuple[Fault, Sequence[Lead]]] = {}
    barred = set(barred)
    for column in leads.keys() - barred:
        own = trusted(leads[column], barred)
        if finding := _relabelled(profile.columns[column], scans[column], own):
            found[column] = finding, own
    barred |= found.keys()
    while suspects := _suspects(leads, barred):
        # The worst goes first, and stops being a lead: it may be why the others look broken.
        group, evidence = max(suspects, key=lambda s: sum(x.expected - x.observed for x in s[1]))
        partners = quoted(dict.fromkeys(names[lead.partner] for lead in evidence[:LEADS]))
        lost = float(np.clip(1 - np.mean([lead.kept for lead in evidence]), 0, 1))
        moves = "no longer moves" if lost > 2 / 3 else f"moves {lost:.0%} less"
        finding = Fault("relation", f"{moves} with {partners}: a bad join?", lost)
        found |= dict.fromkeys(group, (finding, evidence[:LEADS]))
        barred |= group
    return found


def _suspects(leads: Leads, barred: set[int]) -> list[tuple[set[int], list[Lead]]]:
    """Single columns whose leads are all broken; failing those, groups that broke together."""
    alone = [({column}, trusted(leads[column], barred)) for column in sorted(leads.keys() - barred)]
    alone = [suspect for suspect in alone if _convicts(suspect[1], leads, barred)]
    if alone:
        return alone
    groups, suspects = _groups(leads, barred), []
    size = {column: len(group) for group in groups for column in group}
    for group in groups:
        outward = [
            lead
            for column in sorted(group)
            for lead in leads[column]
            if lead.usable and lead.steady and size.get(lead.partner, 0) > len(group)
        ]
        if len(group) > 1 and len(outward) >= LEADS:
            suspects.append((group, sorted(outward, key=lambda lead: -lead.expected)))
    return suspects


def _convicts(own: Sequence[Lead], leads: Leads, barred: set[int]) -> bool:
    """Two broken leads do. So does a strong one that is gone, if others vouch for that lead."""
    if len(own) != 1:
        return len(own) >= MIN_LEADS and all(lead.broken for lead in own)
    vouched = any(not other.broken for other in trusted(leads[own[0].partner], barred))
    return vouched and own[0].expected >= STRONG and abs(own[0].kept) < GONE


def _groups(leads: Leads, barred: set[int]) -> list[set[int]]:
    """The sets of columns that intact relations still hold together."""
    groups, left = [], leads.keys() - barred
    while left:
        group, frontier = set(), {min(left)}
        while frontier:
            group |= frontier
            linked = (x for column in frontier for x in leads[column] if x.usable and not x.broken)
            frontier = {lead.partner for lead in linked} - group - barred
        groups.append(group)
        left -= group
    return groups


def _relabelled(old: ColumnProfile, scan: Scan, leads: Sequence[Lead]) -> Fault | None:
    """Levels that swapped names keep their set of frequencies, each under another name."""
    if old.column.kind != "text" or old.history.runs or sum(scan.seen.counts) < RELABELLED_ROWS:
        return None
    before, now = old.shares[:-3], scan.seen.shares[:-3]
    distance = total_variation(before, now)
    if distance < max(RELABELLED_DISTANCE, 3 * old.history.wander):
        return None
    if total_variation(np.sort(before), np.sort(now)) > distance / 5:
        return None
    if not (any(lead.broken for lead in leads) if leads else len(before) >= RELABELLED_LEVELS):
        return None
    return Fault("relabelled", "its levels have swapped frequencies: a new code table?")


def outside_range(
    profile: Profile, leads: Leads, consistent: set[int], differential: set[int]
) -> dict[int, tuple[Fault, Sequence[Lead]]]:
    """The strict rule: a differential column must keep its correlation with a consistent lead."""
    found: dict[int, tuple[Fault, Sequence[Lead]]] = {}
    for column in differential & leads.keys():
        candidates = [lead for lead in leads[column] if lead.partner in consistent]
        lead = max(candidates, key=lambda lead: lead.low + lead.high, default=None)
        if lead and not lead.low <= lead.observed <= lead.high:
            reason = (
                f'its correlation with "{profile.columns[lead.partner].column.name}" is '
                f"{lead.observed:.2f}, outside the training range of "
                f"{lead.low:.2f} to {lead.high:.2f}"
            )
            lost = float(np.clip(1 - lead.observed / max(lead.low, 1e-9), 0, 1))
            found[column] = Fault("relation", reason, lost), [lead]
    return found
