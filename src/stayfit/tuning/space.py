"""The hyperparameters that are searched, and where the search starts."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from stayfit.errors import InputError, suggestion

LOG_SPAN = 20  # a range of positive numbers this wide is searched on a logarithmic scale
WIDE, FEW = 100, 0.15  # the features from which each tree sees only a share, and that share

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

Space = dict[str, BaseDistribution]


def lightgbm_space(rows: int, features: int, *, timed: bool) -> Space:
    """LightGBM's parameters. ``recency`` is how fast the weight of older rows decays."""
    space: Space = {
        "num_leaves": IntDistribution(4, max(min(rows // 40, 255), 8), log=True),
        "min_data_in_leaf": IntDistribution(2, max(min(rows // 25, 400), 4), log=True),
        "feature_fraction_bynode": FloatDistribution(0.05, 1),
        "bagging_fraction": FloatDistribution(0.5, 1),
        "lambda_l2": FloatDistribution(0.01, 100, log=True),
        "cat_smooth": FloatDistribution(5, 500, log=True),
        "extra_trees": CategoricalDistribution([False, True]),
    }
    if features >= WIDE:  # a share for each tree saves time, as a share for each node does not
        del space["feature_fraction_bynode"]
        space["feature_fraction"] = FloatDistribution(
            0.03, min(3 * FEW, 150 / features + 0.03), log=True
        )
    if timed:
        space["recency"] = FloatDistribution(0, 3)
    return space


def starting_points(space: Space, inherited: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The baseline's settings, then a middling, a shallow, a deep and a randomised model."""
    names = [*lightgbm_space(0, 0, timed=True)]
    points = [
        dict(zip(names, values, strict=True)) | {"feature_fraction": FEW}
        for values in (
            (31, 20, 0.8, 0.9, 1.0, 30.0, False, 0.0),
            (8, 30, 0.5, 0.8, 5.0, 100.0, False, 0.0),
            (127, 8, 0.5, 0.9, 1.0, 30.0, False, 1.0),
            (63, 4, 0.8, 1.0, 0.3, 30.0, True, 0.5),
        )
    ]
    points = [dict(inherited), *points] if inherited.keys() >= space.keys() else points
    return [{name: _within(point[name], space[name]) for name in space} for point in points]


def read_space(given: Any, *, for_lightgbm: bool) -> tuple[Space, dict[str, Sequence[Any]]]:
    """A user's space for Optuna, and the lists whose items it knows only by position."""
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
    return space, choices


def _by_main_names(given: Mapping[str, Any]) -> dict[str, Any]:
    """LightGBM ignores an unknown name, and an alias of a parameter that the trainer sets."""
    from lightgbm.basic import _ConfigAliases

    main = {"rounds": "rounds", "recency": "recency"}
    for name, aliases in _ConfigAliases._get_all_param_aliases().items():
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
