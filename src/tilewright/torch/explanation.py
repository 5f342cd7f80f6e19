"""The text of `explain`."""

from collections.abc import Sequence

from tilewright.report.layout import Row, table
from tilewright.torch.eager import Cohort
from tilewright.torch.overrides import MODES
from tilewright.torch.records import RECORDS, runner_of

_NOTHING = "No graph has been compiled by the back end, and enable() has met no large product; run the model."


def explanation() -> str:
    parts = [
        _part(f"Graph {number}: {record.summary()}", "traced at", record.products())
        for number, record in enumerate(list(RECORDS.values()), 1)
    ]
    if cohorts := [cohort for mode in MODES for cohort in mode.cohorts.values()]:
        ours = sum(cohort.outcome.winner is not None for cohort in cohorts)
        heading = f"enable(): {ours} of {len(cohorts)} kinds of product run on our kernels"
        parts.append(_part(heading, "first met at", list(map(_cells, cohorts))))
    return "\n\n".join(parts) or _NOTHING


def _cells(cohort: Cohort) -> tuple[str, ...]:
    case, (winner, reason, _) = cohort.contest.variants[0].case, cohort.outcome
    a, b = case.signature.a, case.signature.b
    transposes = "".join("N" if x.strides[-1] <= 1 else "T" for x in (a, b) if x)
    return f"{case.name} {transposes}", case.sizes, a.dtype.name, runner_of(winner), reason


def _part(heading: str, sizes: str, products: Sequence[tuple[str, ...]]) -> str:
    rows = [Row(*cells) for cells in products]
    lines = table(("product", sizes, "type", "runs on", "why"), rows, None) if rows else []
    return "\n".join([heading, *lines])
