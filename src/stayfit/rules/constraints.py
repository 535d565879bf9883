"""What rules must respect, and the settings of the search. The command's flags come from here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from stayfit.errors import InputError, quoted
from stayfit.options import check_choice, check_number

Pairs = tuple[tuple[str, str], ...]
Priority = Literal["purity", "error"]
Leaves = Literal["constant", "linear"]
Mixing = Literal["log_odds", "probability"]
HoldsOn = Literal["new", "training"]

# The search grows with the square of the rules, and nobody reads more of them than this.
MAX_RULES = 256
GAPS = ("max_parity_gap", "max_recall_gap")
OF_POSITIVE = ("min_recall", "min_precision", *GAPS)
ON_PREDICTIONS = ("min_purity", "max_error", *OF_POSITIVE)


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """Limits that a rule model must keep.

    Shares count row weights. `min_support` counts rows.

    Parameters
    ----------
    min_support
        The fewest rows that a rule may cover, or a share of the rows if below 1. By default 20
        (60 with linear leaves), and less on small tables.
    min_purity, coverage_penalty
        The least share of a rule's rows that have its class. Other rules are marked undecided,
        and each of their rows costs as much as `coverage_penalty` errors.
    never_together, only_together
        Pairs of columns of which a rule reads at most one, or both or neither.
    max_error
        The largest share of wrong labels; for numbers, the largest root mean squared error.
    min_recall, min_precision
        Of the positive class.
    sensitive, max_parity_gap, max_recall_gap
        A column that no rule reads, and the largest difference between two of its levels in the
        share of rows predicted positive, or in recall.
    max_columns, max_cost, column_costs
        How many columns the rules may read together, and their largest total cost. A column
        without a cost is free.
    holds_on
        With ``"new"``, a limit on the predictions is kept with a margin, so that it holds on new
        rows nine times in ten. With ``"training"`` it only has to hold on the training rows.

    Examples
    --------
    >>> from stayfit import Constraints
    >>> Constraints(min_recall=0.9, never_together=[("age", "income")]).never_together
    (('age', 'income'),)
    """

    min_support: Annotated[float | None, "The fewest rows in a rule; a share if below 1."] = None
    min_purity: Annotated[float | None, "Rules with a less common class are undecided."] = None
    coverage_penalty: Annotated[float, "What an undecided row costs, counted in errors."] = 1.0
    never_together: Annotated[Pairs, "Two columns of which a rule reads at most one."] = ()
    only_together: Annotated[Pairs, "Two columns of which a rule reads both or neither."] = ()
    max_error: Annotated[float | None, "The largest share of wrong labels, or RMSE."] = None
    min_recall: Annotated[float | None, "The least recall of the positive class."] = None
    min_precision: Annotated[float | None, "The least precision of the positive class."] = None
    sensitive: Annotated[str | None, "The column whose levels are compared. No rule reads it."] = (
        None
    )
    max_parity_gap: Annotated[float | None, "The largest gap in the share called positive."] = None
    max_recall_gap: Annotated[float | None, "The largest gap in recall between levels."] = None
    max_columns: Annotated[int | None, "How many columns all the rules may read."] = None
    max_cost: Annotated[float | None, "The largest total cost of the columns read."] = None
    column_costs: Annotated[dict[str, float] | None, "Each column's cost. Others are free."] = None
    holds_on: Annotated[HoldsOn, "Keep limits with a margin for new rows, or with none."] = "new"

    def __post_init__(self) -> None:
        for name in ("never_together", "only_together"):
            object.__setattr__(self, name, _pairs(name, getattr(self, name)))
        if self.sensitive is not None:
            object.__setattr__(self, "sensitive", _name(self.sensitive))
        self._check_numbers()
        check_choice("holds_on", self.holds_on, get_args(HoldsOn))
        for name in GAPS:
            if getattr(self, name) is not None and self.sensitive is None:
                raise InputError(f"{name} needs sensitive, the column whose levels it compares.")
        if self.max_cost is not None and not self.column_costs:
            raise InputError("max_cost needs column_costs, which gives each column's cost.")
        apart = {frozenset(pair) for pair in self.never_together}
        for pair in self.only_together:
            if frozenset(pair) in apart:
                raise InputError(
                    f"{quoted(pair)} are in both never_together and only_together. Remove one."
                )

    def _check_numbers(self) -> None:
        for name in ("min_purity", *OF_POSITIVE):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 0, 1)
        for name in ("min_support", "max_error", "max_cost"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 0)
        check_number("coverage_penalty", self.coverage_penalty, 0)
        if self.max_columns is not None:
            check_number("max_columns", self.max_columns, 1, whole=True)
        if not isinstance(self.column_costs, Mapping | None):
            raise InputError("column_costs must map column names to costs, such as {'age': 2}.")
        if self.column_costs:
            costs = {_name(column): cost for column, cost in self.column_costs.items()}
            object.__setattr__(self, "column_costs", costs)
            for column, cost in costs.items():
                check_number(f'The cost of "{column}"', cost, 0)

    @property
    def on_predictions(self) -> bool:
        """Whether any limit depends on what the rules predict."""
        return any(getattr(self, name) is not None for name in ON_PREDICTIONS)

    def cost_of(self, columns: set[str]) -> float:
        """Return the total cost of some columns."""
        return sum(cost for name, cost in (self.column_costs or {}).items() if name in columns)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How many rules are sought, of what kind, and for how long."""

    max_rules: Annotated[int, "The most rules."] = 16
    max_conditions: Annotated[int, "The most columns in a rule's conditions."] = 4
    beta: Annotated[
        int | None,
        "1 for one tree, 2 for weighted rules. By default 2, unless a constraint needs 1.",
    ] = None
    priority: Annotated[Priority, "Seek pure rules (good probabilities) or few errors."] = "purity"
    leaves: Annotated[Leaves, "For numbers: a constant or a linear formula in a rule."] = "constant"
    mixing: Annotated[Mixing, "For classes: what the weighted rules average."] = "log_odds"
    ordered: Annotated[bool, "Split on columns strictly in their order of importance."] = False
    seconds: Annotated[float | None, "A time limit for the search."] = None

    def __post_init__(self) -> None:
        check_number("max_rules", self.max_rules, 1, MAX_RULES, whole=True)
        check_number("max_conditions", self.max_conditions, 1, whole=True)
        check_choice("beta", self.beta, (None, 1, 2))
        for name, choices in ("priority", Priority), ("leaves", Leaves), ("mixing", Mixing):
            check_choice(name, getattr(self, name), get_args(choices))
        if self.seconds is not None:
            check_number("seconds", self.seconds, 1e-3)


def _name(column: object) -> str:
    """A column's name. An array's columns may be given by position."""
    return f"x{column}" if isinstance(column, int) else str(column)


def _pairs(option: str, pairs: object) -> Pairs:
    """Pairs of names, from one pair or several."""
    if pairs is None:
        return ()
    listed = list(pairs) if isinstance(pairs, list | tuple | set) else [pairs]
    if len(listed) == 2 and all(isinstance(item, str | int) for item in listed):
        listed = [listed]
    for pair in listed:
        if not isinstance(pair, list | tuple) or len(pair) != 2 or pair[0] == pair[1]:
            raise InputError(
                f'{option} takes pairs of different columns, such as [("age", "income")], '
                f"not {pair!r}."
            )
    return tuple((_name(first), _name(second)) for first, second in listed)
