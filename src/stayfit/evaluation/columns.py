"""Which columns the candidate may read: those that the baseline was given, and no others."""

from dataclasses import dataclass

from stayfit.errors import InputError, quoted
from stayfit.evaluation.findings import Finding
from stayfit.learning.labelled import Labelled
from stayfit.model.scorers import Scorer
from stayfit.options import Search
from stayfit.table.schema import Schema, fit_column, fit_schema
from stayfit.table.table import Table


@dataclass(frozen=True, eq=False)
class Columns:
    """The history's columns that have no role."""

    schema: Schema  # those that can be learnt from
    left_out: dict[str, str]  # those that cannot, with why
    unused: list[str]  # those that the baseline was not given
    keys: list[str]  # those that a new hash of the rows would read

    @property
    def given(self) -> tuple[str, ...]:
        return (*self.schema.names, *self.left_out)

    @property
    def findings(self) -> list[Finding]:
        message = (
            f"The baseline was not given {quoted(self.unused)}, so neither is the candidate. "
            "To add a column, name it in add_columns."
        )
        return [Finding("unused_columns", message)] if self.unused else []


def choose_columns(rows: Labelled, baseline: Scorer | None, search: Search) -> Columns:
    table, roles = rows.table, rows.roles
    free = [name for name in table.names if name not in roles.reserved]
    inherited = _given_to(baseline, table, roles.reserved) or free
    everything = search.add_columns == ("all",) and not table.find("all")
    added = free if everything else table.require(search.add_columns, "given in add_columns")
    if taken := [name for name in added if name in roles.reserved]:
        raise InputError(f"add_columns names {quoted(taken)}, which is ignored or has a role.")
    allowed = {*inherited, *added, *([roles.domain] if search.per_domain else [])}
    unused = [name for name in free if name not in allowed]
    schema, left_out = fit_schema(table, [*roles.reserved, *unused])
    keys = [name for name in schema.names if name in inherited] or schema.names
    return Columns(schema, left_out, unused, keys)


def with_domain(schema: Schema, rows: Labelled, search: Search) -> Schema:
    """The schema, with the domain as levels where trees have to split on it first."""
    domain = rows.roles.domain
    if (search.per_domain or search.domain_weights) and domain is None:
        raise InputError(
            "per_domain and domain_weights need a domain. Name its column with domain."
        )
    if not search.per_domain or domain is None:
        return schema
    if domain in rows.roles.audit:
        raise InputError(f'"{domain}" is audited, so per_domain cannot choose a model by it.')
    if fit_column(rows.table.typed(domain))[0].kind == "date":
        raise InputError(f'per_domain cannot use the dates in "{domain}". Give it text or numbers.')
    levels = fit_column(rows.table.declare([domain]).typed(domain))[0]
    return Schema((*(column for column in schema.columns if column.name != domain), levels))


def _given_to(baseline: Scorer | None, table: Table, reserved: tuple[str, ...]) -> list[str]:
    """The columns that the baseline was given. None are known of bare predictions."""
    if baseline is None:
        return []
    earlier = filter(None, map(table.find, baseline.provenance.given_columns))
    return [*baseline.columns_read(table, reserved), *earlier]
