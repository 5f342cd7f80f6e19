"""A model over ranges of sizes: which of its products change in nothing but their rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from tilewright.kernel.row_counts import counts_between
from tilewright.plan.configs import listed
from tilewright.plan.model import Model
from tilewright.problem.case import Case, Ranged
from tilewright.problem.errors import InputError, at
from tilewright.problem.problem import Gemm


def over_ranges(ranges: Mapping[str, range], model_at: Callable[[Mapping[str, int]], Model]) -> Model:
    """The model at the last sizes. Each such product stands for all its rows since the first sizes."""
    first, last = ({name: sizes[end] for name, sizes in ranges.items()} for end in (0, -1))
    model = model_at(last)
    if first == last:
        return model
    smallest = {case.name: case for case in model_at(first).operators}
    operators, fixed = [], []
    for case in model.operators:
        small = smallest.get(case.name)
        if small and _grows_by_rows(small, case):
            with at(f"--shape: the rows of {case.name}"):
                counts = counts_between(max(_rows(small), 1), _rows(case))
            case = replace(case, ranged=Ranged(case.name, counts))
        elif not small or small.signature != case.signature:
            fixed.append(case.name)
        operators.append(case)
    notice = f"{listed(fixed)}: more than the rows change, so the plan has the last sizes alone"
    return replace(model, operators=tuple(operators), notices=(*model.notices, *[notice] * bool(fixed)))


def _rows(case: Case) -> int:
    return case.problem.m if isinstance(case.problem, Gemm) else 0


def _grows_by_rows(small: Case, large: Case) -> bool:
    try:
        return _rows(small) < _rows(large) and all(
            large.with_rows(_rows(x)).problem == x.problem for x in (small, large) if not x.problem.is_empty
        )
    except InputError:  # Another of its tensors has rows.
        return False
