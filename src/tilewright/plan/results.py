"""The results of a plan."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.problem.case import Case
from tilewright.tuning.results import CaseResult, RunResult


@dataclass(frozen=True, slots=True)
class Operator:
    case: Case
    count: int  # The operators that share its problem, itself included.
    entry: int | None  # Of the config.


@dataclass(frozen=True, slots=True)
class ModelCheck:
    """One run of an ONNX model with a plan's kernels."""

    plan: str  # `tuned` or `file`.
    checked: int
    wrong: int
    difference: float  # Of the outputs from those of the evaluator alone.
    expected_difference: float  # The most that the rounding of correct products explains.


@dataclass(frozen=True, slots=True)
class PlanResult:
    model: str
    shape: Mapping[str, int]
    config: str | None
    operators: tuple[Operator, ...]
    run: RunResult  # With one case for each operator.
    checks: tuple[ModelCheck, ...] = ()
    shorter: tuple[CaseResult, ...] = ()  # The problems with fewer rows, which ranges of sizes bring.

    def total_us(self, column: str) -> float | None:
        """Of a time that every operator has, apart from those that are empty."""
        times = [getattr(row, column) for row in self.run.cases if row.status != "ok" or row.kernel]
        return None if None in times or not times else sum(times)
