"""The profile of a training table, made in the same pass that scans a batch against it."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import polars as pl

from stayfit.drift.relations import fit_relations
from stayfit.drift.scan import RowPairs, Scan, draw_sample, profile_column, scan_column
from stayfit.drift.statistics import chi_squared_p, q_values
from stayfit.errors import InputError
from stayfit.options import Roles
from stayfit.progress import progress_bar
from stayfit.table.profile import ColumnProfile, Profile
from stayfit.table.table import Table
from stayfit.table.times import times_of
from stayfit.threads import thread_map

COLUMNS_AT_ONCE = 4  # bounds the memory of a large table, whatever the number of cores

type Scans = dict[int, Scan]  # by position in the profile; a column that the batch lacks has none


def profile_table(
    table: Table,
    roles: Roles,
    batch: Table | None = None,
    *,
    choose_partners: Callable[[Scans], set[int]] | None = None,
    seed: int = 0,
    progress: bool = False,
) -> tuple[Profile, Scans]:
    """Profile every feature, and scan it in the batch.

    ``choose_partners`` gives the columns that may be another's partner. By default all may.
    """
    table = table.declare(roles.categorical)
    skipped = {*roles.reserved, *table.index}
    names = [name for name in table.names if name not in skipped]
    if not names:
        raise InputError(f"{table.subject} has no column to check besides those given a role.")
    order = None if roles.time is None else np.argsort(times_of(table, roles.time), kind="stable")
    sample = draw_sample(len(table), order, seed)
    batch_sample = None if batch is None else draw_sample(len(batch), None, seed)
    with progress_bar("Checking columns", len(names), progress) as advance:

        def one_column(name: str) -> tuple[ColumnProfile, np.ndarray, Scan | None]:
            profile, codes, ordered = profile_column(
                table.typed(name), sample, table.zones.get(name)
            )
            scan = None
            if batch is not None and batch_sample is not None and batch.find(name):
                scan = scan_column(profile, _cells(batch, profile), batch_sample, ordered)
            advance()
            return profile, codes, scan

        found = thread_map(one_column, names, most=COLUMNS_AT_ONCE)
    columns = [profile for profile, _, _ in found]
    codes = np.array([its_codes for _, its_codes, _ in found])
    scans = {position: scan for position, (_, _, scan) in enumerate(found) if scan is not None}
    if roles.target is not None:
        relevance = _relevance(table, roles.target, codes, sample)
        columns = [replace(c, relevance=q) for c, q in zip(columns, relevance, strict=True)]
    eligible = np.array([not column.flaw for column in columns])
    if choose_partners is not None:
        eligible &= np.isin(np.arange(len(columns)), [*choose_partners(scans)])
    bins = max(len(column.counts) for column in columns)
    periods = sample.periods if len(table) > 1 else 2 * sample.periods  # one for each half
    relations = fit_relations(codes, periods, bins, eligible)
    return Profile(len(table), tuple(columns), relations), scans


def profile_of(table: Table, roles: Roles, columns: Collection[str], seed: int = 0) -> Profile:
    """The profile that a model stores of its ``columns``, against which later rows are checked."""
    read = {table.find(name) for name in columns}
    unread = tuple(name for name in table.names if name not in read)
    return profile_table(table, replace(roles, ignore=unread), seed=seed)[0].pooled()


def scan_batch(profile: Profile, batch: Table, seed: int, read: Collection[str] | None) -> Scans:
    """Scan a batch against a saved profile. A column that is not ``read`` may be ambiguous."""
    sample = draw_sample(len(batch), None, seed)
    present = {i: entry for i, entry in enumerate(profile.columns) if batch.find(entry.column.name)}
    scans = thread_map(
        lambda entry: scan_column(entry, _cells(batch, entry, read), sample),
        present.values(),
        most=COLUMNS_AT_ONCE,
    )
    return dict(zip(present, scans, strict=True))


def _cells(batch: Table, profile: ColumnProfile, read: Collection[str] | None = None) -> pl.Series:
    name = profile.column.name
    needed = read is None or name in read
    return batch.typed(name, profile.column.kind) if needed else batch.column(name)


def _relevance(table: Table, target: str, codes: np.ndarray, sample: RowPairs) -> list[float]:
    """Each column's q-value, from a chi-squared test against the binned target."""
    profile, classes, _ = profile_column(table.typed(target), sample)
    width = len(profile.counts)
    tables = (
        np.bincount(bins.astype(int) * width + classes, minlength=64 * width) for bins in codes
    )
    p_values = [chi_squared_p(counts.reshape(-1, width)[:, :-1]) for counts in tables]
    return q_values(np.array(p_values)).tolist()
