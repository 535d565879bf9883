"""The hyperparameters that are searched, and where the search starts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from stayfit.errors import InputError, suggestion
from stayfit.learning.trainer import MANY_CLASSES
from stayfit.openmp import load_lightgbm

LOG_SPAN = 20  # a range of positive numbers this wide is searched on a logarithmic scale
WIDE, TREE_FEATURES = 100, 50  # the features from which each tree sees only some, and how many
MAX_RATE = 0.3
ONE_HOT = 3_000  # above any column's levels, so that each split takes one level

# Of 46 settings, those that together did best on DEVELOPMENT in benchmarks/tables.py, picked
# greedily by five-fold bags. Their values are in the order of ``lightgbm_space``.
LEARNT = (
    (12, False, 0.1, 5, 0.56, 1.0, 8.2, 0.0, 24, 10.0, 31.0, ONE_HOT, 10, 8, 0.0),
    (16, True, 0.07, 2, 0.9, 1.0, 0.3, 10.0, 6, 40.0, 2.0, 4, 10, 16, 1.0),
    (31, False, 0.07, 4, 0.45, 0.8, 1.0, 3.0, 8, 20.0, 10.0, ONE_HOT, 10, 8, 1.5),
    (16, True, 0.149, 2, 0.57, 1.0, 4.4, 3.0, 6, 16.0, 35.0, 4, 40, 32, 0.0),
    (16, True, 0.106, 14, 0.75, 1.0, 2.7, 0.0, 24, 86.0, 6.0, ONE_HOT, 100, 32, 0.5),
    (4, True, 0.136, 2, 0.73, 0.8, 0.34, 20.0, 4, 17.0, 2.2, 4, 100, 8, 0.0),
)
LEARNT_ON_ROWS, GROWTH = 8_000, 0.5
# With many classes a trial is costly, so only some settings are tried, at a rate that rises with
# the classes. These did best on MANY_CLASSES in benchmarks/tables.py.
SHORT_LIST = (1, 4, 5)

# A trial that changed these would give trees that are scored, or constrained, as something else.
FIXED = (
    "objective",
    "num_class",
    "sigmoid",
    "reg_sqrt",
    "linear_tree",
    "monotone_constraints",
    "categorical_feature",
    "zero_as_missing",
    "early_stopping_round",
)

type Space = dict[str, BaseDistribution]


@dataclass(frozen=True, eq=False)
class Candidates:
    """What is searched, and the settings that are tried first."""

    space: Space
    starts: Sequence[Mapping[str, Any]] = ()
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # Optuna knows positions
    only_starts: bool = False  # whether the search ends with those, unless more trials are asked

    def settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """A trial's parameters as the learner takes them."""
        return {n: self.choices[n][v] if n in self.choices else v for n, v in params.items()}


def lightgbm_space(features: int, *, timed: bool) -> Space:
    """LightGBM's parameters. ``recency`` is how fast the weight of older rows decays."""
    space: Space = {
        "num_leaves": IntDistribution(4, 255, log=True),
        "extra_trees": CategoricalDistribution([False, True]),
        "learning_rate": FloatDistribution(0.05, MAX_RATE, log=True),
        "min_data_in_leaf": IntDistribution(1, 200, log=True),
        "feature_fraction_bynode": FloatDistribution(0.15, 1),
        "bagging_fraction": FloatDistribution(0.6, 1),
        "lambda_l2": FloatDistribution(0.1, 20, log=True),
        "path_smooth": FloatDistribution(0, 30),
        "max_depth": IntDistribution(4, 24, log=True),
        "cat_smooth": FloatDistribution(5, 100, log=True),
        "cat_l2": FloatDistribution(1, 50, log=True),
        "max_cat_to_onehot": CategoricalDistribution([4, 16, ONE_HOT]),
        "min_data_per_group": IntDistribution(10, 100, log=True),
        "max_cat_threshold": IntDistribution(8, 32, log=True),
    }
    if features >= WIDE:  # a share for each tree saves time, as a share for each node does not
        space["feature_fraction"] = FloatDistribution(0.02, min(TREE_FEATURES / features, 1))
    if timed:
        space["recency"] = FloatDistribution(0, 3)
    return space


def starting_points(
    space: Space, inherited: Mapping[str, Any], rows: int, outputs: int
) -> list[dict[str, Any]]:
    """The baseline's main setting, and then the learnt ones, the most useful first."""
    names = [*lightgbm_space(0, timed=True)]
    points = [dict(zip(names, values, strict=True)) | {"feature_fraction": 1} for values in LEARNT]
    if outputs > MANY_CLASSES:
        points = [points[place] for place in SHORT_LIST]
        for point in points:
            point["learning_rate"] *= math.sqrt(outputs / MANY_CLASSES)
    growth = max(rows / LEARNT_ON_ROWS, 1) ** GROWTH
    for point in points:  # more rows bear larger trees with larger leaves
        point |= {name: round(point[name] * growth) for name in ("num_leaves", "min_data_in_leaf")}
        point["max_depth"] += round(math.log2(growth))
    points = [dict(inherited), *points] if inherited.keys() >= space.keys() else points
    points = [{name: _within(point[name], space[name]) for name in space} for point in points]
    return [point for place, point in enumerate(points) if point not in points[:place]]


def read_space(given: Any, *, for_lightgbm: bool) -> Candidates:
    """A user's space, as Optuna takes it."""
    if not isinstance(given, Mapping):
        raise InputError('space must map names to ranges, such as {"max_depth": (2, 12)}.')
    space: Space = {}
    choices: dict[str, Sequence[Any]] = {}
    for name, values in (_by_main_names(given) if for_lightgbm else given).items():
        if isinstance(values, BaseDistribution):
            space[name] = values
        elif isinstance(values, tuple) and len(values) in (2, 3) and _numbers(values[:2]):
            low, high = values[:2]
            if low > high:
                raise InputError(f'In space, the range of "{name}" runs backwards: {values}.')
            whole = isinstance(low, Integral) and isinstance(high, Integral)
            log = low > 0 and (high >= LOG_SPAN * low or "log" in values[2:])
            space[name] = (IntDistribution if whole else FloatDistribution)(low, high, log=log)
        else:
            choices[name] = list(values) if isinstance(values, list | tuple | range) else [values]
            if not choices[name]:
                raise InputError(f'In space, the list for "{name}" is empty.')
            space[name] = CategoricalDistribution(range(len(choices[name])))
    return Candidates(space, choices=choices)


def _by_main_names(given: Mapping[str, Any]) -> dict[str, Any]:
    """LightGBM ignores an unknown name, and an alias of a parameter that the trainer sets."""
    main = {"rounds": "rounds", "recency": "recency"}
    for name, aliases in load_lightgbm().basic._ConfigAliases._get_all_param_aliases().items():
        main |= dict.fromkeys(aliases, "rounds" if name == "num_iterations" else name)
    renamed: dict[str, Any] = {}
    for name, values in given.items():
        if name not in main:
            raise InputError(f'LightGBM has no parameter "{name}". {suggestion(name, main)}')
        if main[name] in FIXED:
            raise InputError(
                f'space cannot hold "{name}", which stayfit sets. To search it, pass '
                "LGBMClassifier() or LGBMRegressor() as the learner."
            )
        if main[name] in renamed:
            raise InputError(f'In space, "{name}" is a second name for "{main[name]}". Keep one.')
        renamed[main[name]] = values
    return renamed


def _numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values)


def _within(value: Any, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, IntDistribution | FloatDistribution):
        return min(max(value, distribution.low), distribution.high)
    return value
