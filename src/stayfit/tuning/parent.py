"""The old model as generations that read the new one's features, and so can be added to it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stayfit.evaluation.baseline import ComparedModel
from stayfit.learning.boosting import Booster, Rows, link_of
from stayfit.learning.splits import evenly
from stayfit.learning.trainer import within_leaves
from stayfit.model.forest import Forest, add_forests
from stayfit.model.model import Model
from stayfit.model.predictors.bag import FOLDS, Bag, Generation
from stayfit.model.predictors.trees import Trees
from stayfit.model.provenance import TrainingRows
from stayfit.model.surgery import recoded
from stayfit.table.cells import Matcher
from stayfit.table.table import Table
from stayfit.threads import thread_map
from stayfit.tuning.foreign_trees import rewrite_trees
from stayfit.tuning.task import TrainingTask

GENERATIONS = 3  # of the old model; older ones hardly steady the sum
SMALLEST_SHARE = 0.08  # of the old model, below which a generation is not worth its leaves
SAMPLE_ROWS = 60_000
STUDENT = {"learning_rate": 0.2, "num_leaves": 40, "min_data_in_leaf": 5, "lambda_l2": 0.1}
STUDENT |= {"min_data_per_group": 10, "cat_l2": 1, "cat_smooth": 1}
STUDENT_ROUNDS, STUDENT_FEATURES = 150, 80  # and the most features that one of its trees sees
STUDENT_CELLS, FEWEST_ROWS = 3_000_000, 2_000  # bound its cost
INVENTED, SWAPPED = 4, 0.2  # invented rows for each real one, and the share of their cells swapped


def parent_bag(task: TrainingTask, new: Bag, *, train: np.ndarray | None = None) -> Bag:
    """The baseline's own trees where they can be carried over, and a student's where not.

    It gets the leaves that ``new`` has left. With ``train``, one student learns on those
    rows alone, as suits judging it on later ones.
    """
    baseline = task.baseline
    leaves = task.max_leaves - new.leaves
    assert baseline is not None
    whole = len(baseline.known_classes) == len(task.rows.outcome.classes)
    carried = _carried(task, baseline, leaves) if whole else None
    return carried or Bag((_distilled(task, baseline, new, leaves, train),), new.link)


def shares_columns(task: TrainingTask) -> bool:
    """Whether the candidate is known to read all that the baseline reads.

    If not, a student memorises on its own rows what the other columns told the baseline, and
    must never be judged on those rows.
    """
    read = task.inputs.baseline_columns
    return bool(read) and {*read} <= {*task.schema.names}


def _carried(task: TrainingTask, baseline: ComparedModel, leaves: int) -> Bag | None:
    link, own = link_of(task.rows.outcome), baseline.model
    saw = (task.inputs.overlap.trained_on,)
    if own is None and task.rows.outcome.exposure and not baseline.per_exposure:
        return None
    if own is None:
        sample = task.rows.take(evenly(np.arange(len(task.rows)), SAMPLE_ROWS))
        forest = rewrite_trees(baseline.scorer, sample, task.schema, leaves)
        slope, offset = baseline.line or (1.0, 0.0)
        return Bag((Generation((forest,), 1.0, slope, (offset,), saw),), link) if forest else None
    bag = own.predictor
    if isinstance(bag, Trees):
        bag = Bag((Generation((replace(bag.forest, zero_missing=None),), saw=saw),), bag.link)
    if not isinstance(bag, Bag) or bag.forest is None or bag.link != link:
        return None
    recode = _recoding(own, task)
    sizes = np.cumsum([generation.leaves for generation in bag.generations])
    kept = [
        generation
        for age, generation in enumerate(bag.generations[:GENERATIONS])
        if sizes[age] <= leaves and (generation.share >= SMALLEST_SHARE or not age)
    ]
    if recode is None or not kept:
        return None
    if not task.inputs.overlap.has_folds:  # its members left out other rows than today's folds
        kept = [_without_folds(generation, saw) for generation in kept]
    return bag.of([replace(each, members=tuple(map(recode, each.members))) for each in kept])


def _without_folds(generation: Generation, saw: tuple[TrainingRows, ...]) -> Generation:
    forests = [member for member in generation.members if isinstance(member, Forest)]
    whole = add_forests(forests, [1 / len(forests)] * len(forests))
    return replace(generation, members=(whole,), saw=tuple(dict.fromkeys(generation.saw + saw)))


def _recoding(old: Model, task: TrainingTask) -> Callable[[Any], Forest] | None:
    """What makes old trees read the new features, if those have all that they need."""
    rows, schema = task.rows, task.schema
    promised = old.provenance.options.get("monotone") or {}
    turn = 1 if old.outcome.positive == rows.outcome.positive else -1
    if any(sign and promised.get(name) != turn * sign for name, sign in rows.monotone.items()):
        return None
    order = [*map(Matcher(old.outcome.classes).find, rows.outcome.classes)]
    positions = [*map(Matcher(schema.features).find, old.schema.features)]
    if bool(old.outcome.exposure) != bool(rows.outcome.exposure):
        return None
    if None in positions or order != [*range(len(order))]:
        return None
    codes = {}
    for feature, position in enumerate(positions):
        before = old.schema.columns[old.schema.owners[feature]]
        now = schema.columns[schema.owners[position]]
        if replace(before, name=now.name, levels=now.levels, parts=now.parts) != now:
            return None
        if now.levels != before.levels:
            codes[feature] = np.nan_to_num([0, *map(before.code, now.levels)], nan=-1).astype(int)
    return lambda forest: recoded(forest, np.array(positions), codes)


def _distilled(
    task: TrainingTask, baseline: ComparedModel, new: Bag, leaves: int, train: np.ndarray | None
) -> Generation:
    """Trees fitted to the baseline's scores on intact rows.

    Fold k is distilled from the old fold k alone, on rows outside it: a student of the whole model
    would have seen every label.
    """
    overlap = task.inputs.overlap
    intact = np.ones(len(task.rows), bool) if task.intact is None else task.intact
    has_new_class = len(baseline.known_classes) < len(task.rows.outcome.classes)
    saw = (overlap.trained_on,)
    if baseline.bag and overlap.has_folds:
        saw = tuple(dict.fromkeys(r for each in baseline.bag.generations for r in each.saw))
    judged_out_of_fold = not (task.plan.periods or shares_columns(task))
    if train is not None or not (overlap.has_folds or has_new_class or judged_out_of_fold):
        rows = train[intact[train]] if train is not None else np.flatnonzero(intact)
        student = _student(task, baseline, new, rows, leaves)
        return Generation((student,), saw=(overlap.trained_on,))

    def of_fold(fold: int) -> Forest:
        teacher = baseline.fold(fold) if overlap.has_folds else baseline
        rows = np.flatnonzero(intact & (overlap.folds != fold))
        return _student(task, teacher, new.fold(fold), rows, leaves // FOLDS, sharing=FOLDS)

    return Generation(tuple(thread_map(of_fold, range(FOLDS))), saw=saw)


def _student(
    task: TrainingTask,
    teacher: ComparedModel,
    new: Bag,
    rows: np.ndarray,
    leaves: int,
    sharing: int = 1,
) -> Forest:
    schema, outcome = task.schema, task.rows.outcome
    budget = STUDENT_CELLS // (len(schema.features) * outcome.outputs * sharing)
    budget = int(np.clip(budget, FEWEST_ROWS, SAMPLE_ROWS))
    tables = [task.rows.table.take(evenly(rows, budget))]
    read = task.inputs.baseline_columns
    # Invented rows would cut the ties between the columns that it keeps and those that it lost.
    if sharing == 1 and shares_columns(task) and len(tables[0]) < budget:
        count = min(INVENTED * len(tables[0]), budget - len(tables[0]))
        tables.append(_invented(tables[0], read, count, task.seed))
    features = np.concatenate([schema.encode(table) for table in tables])
    scores = np.concatenate([teacher.predict(table).scores for table in tables])
    if outcome.exposure:
        exposure = np.concatenate([outcome.exposures(table) for table in tables])
        features = features[exposure > 0]
        scores = scores[exposure > 0] / exposure[exposure > 0]
    if unknown := [k for k in range(len(outcome.classes)) if k not in teacher.known_classes]:
        chances = new.predict(features)[:, unknown]  # a new class keeps the new bag's probability
        scores *= 1 - chances.sum(axis=1, keepdims=True)
        scores[:, unknown] = chances
    link = link_of(outcome)
    fitted = replace(outcome, metric="squared", quantile=None) if link == "identity" else outcome
    soft_labels = Rows(features, np.maximum(scores, 1e-9) if link == "log" else scores)
    booster = Booster(soft_labels, fitted, schema.categorical, task.trainer.directions, task.seed)
    params = STUDENT | {"feature_fraction": min(STUDENT_FEATURES / len(schema.features), 1)}
    params["rounds"] = STUDENT_ROUNDS // min(outcome.outputs * sharing, 2)
    return booster.boost(*within_leaves(params, leaves // outcome.outputs), sharing=sharing).forest


def _invented(table: Table, names: Sequence[str], count: int, seed: int) -> Table:
    """Copies of real rows, each with a few cells from another."""
    rng = np.random.default_rng(seed)
    own, other = rng.integers(len(table), size=(2, count))
    cells = [table.column(n)[np.where(rng.random(count) < SWAPPED, other, own)] for n in names]
    return table.take(own).with_columns(cells)
