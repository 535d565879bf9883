"""What the model is, and its limits: the parts of the report that a validator signs."""

from collections.abc import Sequence

from stayfit.evaluation.findings import Finding
from stayfit.learning.metrics import LOSS_NAMES
from stayfit.model.model import Model
from stayfit.report.blocks import Block, Grid, Heading, Text, show

LISTED = 200  # columns that are spelt out


def model_card(model: Model, since: object) -> list[Block]:
    """``since`` is the time of the first training row, if there is one."""
    outcome, provenance = model.outcome, model.provenance
    options, trained_on = provenance.options, provenance.trained_on
    monotone = options.get("monotone") or {}
    columns = model.feature_names_in_.tolist()
    period = "" if since is None else f", from {show(since)} to {show(trained_on.until)}"
    facts = {
        "Id": model.id,
        "Target": f'"{options["target"]}": {_predicts(model)}',
        "Loss": LOSS_NAMES[outcome.metric],
        "Threshold": _cuts([outcome.threshold], [provenance.given_threshold])
        if outcome.task == "binary"
        else "",
        "Bands": _cuts(outcome.bands, provenance.given_bands),
        "Top list": show(outcome.top, percent=True),
        "Trained on": f"{trained_on.count:,} rows{period}",
        "Columns": ", ".join(columns[:LISTED]) + (", …" if len(columns) > LISTED else ""),
        "Constraints": ", ".join(
            f"never {'falls' if sign > 0 else 'rises'} with {name}"
            for name, sign in monotone.items()
            if sign
        )
        or "none",
        "Audited, and never read": ", ".join(options.get("audit", ())),
        "Made with": ", ".join(
            f"{name} {version}" for name, version in provenance.versions.items()
        ),
    }
    ancestors = [
        {
            "Id": each.id or "",
            "Made by": each.method,
            "Trained until": show(each.trained_until),
            "Verdict": each.verdict or "",
        }
        for each in provenance.ancestors
    ]
    rows = [{"What": name, "This model": value} for name, value in facts.items() if value]
    lineage: list[Block] = (
        [Grid(ancestors, "Its ancestors, the parent first", most=12)] if ancestors else []
    )
    return [Heading("What the model is"), Grid(rows), *lineage]


def limits(model: Model, findings: Sequence[Finding], has_batch: bool) -> list[Block]:
    """What the verdict does not cover."""
    options = model.provenance.options
    lines = [finding.message for finding in findings]
    lines.append(
        "The verdict holds for rows like those that it was measured on. It cannot foresee a change "
        "in how the target depends on the columns."
    )
    if not options.get("time"):
        lines.append("No time column was given, so nothing shows how the model does on later rows.")
    if not has_batch:
        lines.append("No batch was given, so the rows to be scored next were not checked.")
    if not options.get("audit"):
        lines.append("No column was audited, so nothing shows how it treats groups of people.")
    return [Heading("Limits"), *map(Text, lines)]


def _predicts(model: Model) -> str:
    outcome = model.outcome
    if outcome.task == "binary":
        return f'the probability of "{outcome.classes[outcome.positive]}"'
    if outcome.classes:
        return f"one of {len(outcome.classes)} classes"
    what = (
        f"the value that covers {outcome.quantile:.1%} of rows" if outcome.quantile else "a number"
    )
    return what + (f', in proportion to "{outcome.exposure}"' if outcome.exposure else "")


def _cuts(carried: Sequence[float], given: Sequence[float | None]) -> str:
    own, before = (", ".join(map(show, cuts)) for cuts in (carried, given))
    return f"{own}, carried over from {before}" if before else own
