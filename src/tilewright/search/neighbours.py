"""What the winners of similar problems say about a problem that was never tuned."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from tilewright.kernel.candidate import Candidate
from tilewright.problem.epilogue import activations_in
from tilewright.problem.problem import Gemm, Operand, Problem, Trilu
from tilewright.problem.signature import ALIGNMENT
from tilewright.search.settings import settings_distance

_FARTHEST = 3.0
_MOST_NEIGHBOURS = 4
_OTHER_LAYOUT, _OTHER_EPILOGUE = 2.0, 0.25
# A winner of nearly the same problem is preferred until its estimate is this much over the best one.
_FULL_TRUST = 0.6
_SHIPPED_TRUST = 0.15


@dataclass(frozen=True, slots=True)
class Neighbour:
    problem: Problem
    winner: Candidate
    distance: float
    shipped: bool

    @property
    def trust(self) -> float:
        """The cost model has learnt from most problems whose winners ship, so those add less to it."""
        return _SHIPPED_TRUST / 4**self.distance if self.shipped else _FULL_TRUST / 2**self.distance


@dataclass(frozen=True, slots=True)
class Suggestion:
    candidate: Candidate
    neighbour: Neighbour | None  # None for the cost model's leader.


@dataclass(frozen=True, slots=True)
class Traits:
    """What makes the same kernel suit two problems."""

    kind: object
    sizes: list[float]
    layouts: list[object]
    epilogue: object

    @classmethod
    def of(cls, problem: Problem) -> Self:
        return cls(
            _kind(problem), _sizes(problem), list(map(_layout, _operands(problem))), _epilogue(problem)
        )

    def distance(self, other: Self) -> float:
        """In doublings of a size. Problems whose kernels have nothing in common are infinitely far apart."""
        if self.kind != other.kind:
            return math.inf
        sizes = sum(map(abs, map(operator.sub, self.sizes, other.sizes)))
        layouts = sum(map(operator.ne, self.layouts, other.layouts))
        return float(sizes + _OTHER_LAYOUT * layouts + _OTHER_EPILOGUE * (self.epilogue != other.epilogue))


def suggestions(
    ranked: Sequence[Candidate], estimate_us: Callable[[Candidate], float], neighbours: Iterable[Neighbour]
) -> list[Suggestion]:
    """The cost model's leader and the counterparts of the nearest winners, the most promising first."""
    scores = {ranked[0]: (estimate_us(ranked[0]), Suggestion(ranked[0], None))}
    near = sorted((each for each in neighbours if each.distance <= _FARTHEST), key=lambda each: each.distance)
    for neighbour in near[:_MOST_NEIGHBOURS]:
        # Blocks and splits are cut to a problem's sizes, so a winner's own config may not be on offer.
        counterpart = min(ranked, key=partial(settings_distance, neighbour.winner))
        if counterpart.family == neighbour.winner.family:
            score = estimate_us(counterpart) / (1 + neighbour.trust)
            if counterpart not in scores or score < scores[counterpart][0]:
                scores[counterpart] = score, Suggestion(counterpart, neighbour)
    return [suggestion for _, suggestion in sorted(scores.values(), key=lambda entry: entry[0])]


def _operands(problem: Problem) -> tuple[Operand, ...]:
    return (problem.x, problem.out) if isinstance(problem, Trilu) else (problem.a, problem.b, problem.out)


def _kind(problem: Problem) -> object:
    widths = [operand.dtype.size for operand in _operands(problem)]
    if isinstance(problem, Trilu):
        return widths
    return widths, problem.precision, problem.packed, problem.b.blocks and problem.b.blocks.bits


def _sizes(problem: Problem) -> list[float]:
    *_, rows, columns = problem.extents
    rows = problem.typical_m if isinstance(problem, Gemm) else rows
    # K changes no tile's place, so it counts half.
    depth = [(problem.k, 0.5)] if isinstance(problem, Gemm) else []
    return [
        weight * math.log2(max(size, 1))
        for size, weight in ((rows, 1), (columns, 1), *depth, (problem.batches, 1))
    ]


def _layout(operand: Operand) -> object:
    """Which axis is contiguous, and whether its runs start on whole vectors."""
    steps = [stride * operand.dtype.size for stride in operand.strides if stride != 1]
    return operand.column_stride == 1, operand.aligned and all(step % ALIGNMENT == 0 for step in steps)


def _epilogue(problem: Problem) -> object:
    if isinstance(problem, Trilu):
        return problem.upper
    return list(problem.operands), activations_in(problem.epilogue)
