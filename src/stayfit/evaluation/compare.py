"""``compare``: two models on the same labelled rows, and the gate's verdict."""

from typing import Unpack

from stayfit.arguments import ModelLike, Moment, PredictionsLike, TableLike
from stayfit.evaluation.baseline import compared_model, refuse_inverted
from stayfit.evaluation.inputs import new_class_findings, open_model, read_rows
from stayfit.evaluation.judge import judge
from stayfit.evaluation.late import late_labels
from stayfit.evaluation.overlap import saw_rows
from stayfit.evaluation.pair import Pair
from stayfit.evaluation.result import Comparison
from stayfit.keywords import CompareKeywords
from stayfit.model.scorers import ForeignScorer, OwnScorer
from stayfit.options import Gate, Problem, Roles, keywords, pick
from stayfit.progress import progress_bar
from stayfit.table.table import open_table


@keywords(Roles, Problem, Gate)
def compare(
    data: TableLike,
    *,
    baseline: ModelLike | PredictionsLike,
    candidate: ModelLike | PredictionsLike,
    labels_until: Moment | None = None,
    seed: int = 0,
    progress: bool = False,
    **options: Unpack[CompareKeywords],
) -> Comparison:
    """Count the rows that a candidate improves and regresses, and test whether it is safe to ship.

    Parameters
    ----------
    data
        Labelled rows that neither model was trained on.
    baseline, candidate
        Each a model, the path of one, or its labels, values or probabilities for every row.
    labels_until
        The last ``time`` whose labels are complete. Later rows are left out.
    seed
        Taken as by every function. A comparison makes no random choice.

    Examples
    --------
    >>> import stayfit
    >>> data = {"y": [0, 1] * 50}
    >>> old, new = [0.4, 0.6] * 50, [0.1, 0.9] * 50
    >>> result = stayfit.compare(data, target="y", baseline=old, candidate=new)
    >>> result.verdict, result.regressed
    ('pass', 0.0)
    """
    gate = pick(Gate, options)
    models = open_model(baseline, "baseline", options), open_model(candidate, "candidate", options)
    table = open_table(data, kinds=models[1].kinds | models[0].kinds)
    for model in models:
        model.check_covers(table)
    rows, findings = read_rows(table, options, models, labels_until, training=False)
    if options.get("bands") is None and not isinstance(models[0], OwnScorer):
        # A candidate that carried the baseline's bands over still knows them.
        options = options | {"bands": models[1].provenance.given_bands or None}
    old, new = (compared_model(model, rows, options) for model in models)
    with progress_bar("Scoring", None, progress):
        pair = Pair(rows, old.predict(rows.table), new.predict(rows.table))
    if isinstance(old.scorer, ForeignScorer):
        refuse_inverted(old, rows)
    findings += late_labels(rows, old) if labels_until is None else []
    findings += [*new_class_findings(old), *saw_rows(old, rows), *saw_rows(new, rows)]
    return judge(pair, gate, findings, old)
