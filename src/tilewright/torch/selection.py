"""Which of a graph's sites go to our kernels."""

import logging
import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from tilewright.backends import find_device
from tilewright.plan.fx.nodes import tensor_of
from tilewright.plan.fx.sites import Site
from tilewright.plan.run import importance_of
from tilewright.problem.case import Case
from tilewright.torch.fused import backend_of
from tilewright.torch.race import Race
from tilewright.torch.siblings import Group, joined_case
from tilewright.tuning.options import RunOptions
from tilewright.tuning.run import run_cases

_log = logging.getLogger(__name__)
_FREE = 1.05


def example_of(site: Site) -> torch.Tensor:
    example = tensor_of(site.node)
    assert example is not None
    return example


def tune_groups(groups: Sequence[Group]) -> None:
    """Stores winners in the library, as `tilewright plan` does."""
    by_device: dict[tuple[str, int], list[Case]] = {}
    for group in groups:
        example = example_of(group[0])
        cases = by_device.setdefault((backend_of(example), example.device.index or 0), [])
        cases += [site.case for site in group] + [joined_case(group)] * (len(group) > 1)
    for (backend, index), cases in by_device.items():
        importance = importance_of(Counter(case.problem for case in cases), find_device(backend, index))
        distinct = {case.problem: replace(case, importance=importance[case.problem]) for case in cases}
        if run_cases("tune", list(distinct.values()), RunOptions(backend, index)).interrupted:
            raise KeyboardInterrupt


class Selector:
    """Times each distinct problem once."""

    def __init__(self) -> None:
        self._times: dict[object, tuple[float, float]] = {}

    def winners(self, group: Group) -> list[Group]:
        """The group as one product, its members one by one, or nothing where PyTorch is faster."""
        first = group[0]
        ours_us, theirs_us = self._times_us(first.case, first, first)
        if len(group) > 1:
            together_us, _ = self._times_us(joined_case(group), first, None)
            if together_us < len(group) * min(ours_us, theirs_us):
                return [group]
        return [(site,) for site in group] if ours_us < theirs_us else []

    def fuses(self, plain: Site, whole: Site) -> bool:
        """Inductor often does an activation or an addition in passing, so ours may cost next to nothing."""
        return (
            self._times_us(whole.case, whole, None)[0] < _FREE * self._times_us(plain.case, plain, plain)[0]
        )

    def _times_us(self, case: Case, where: Site, rival: Site | None) -> tuple[float, float]:
        device = example_of(where).device
        key = (device, case.problem, case.diagonal, rival is None)
        if key not in self._times:
            try:
                self._times[key] = ours_us, theirs_us = Race(device).times_us(case, rival)
                theirs = "" if rival is None else f", PyTorch {theirs_us:.1f} us"
                _log.debug("%s (%s): ours %.1f us%s", case.name, case.sizes, ours_us, theirs)
            except Exception as error:  # Such as a lack of memory or of a compiler. The model must still run.
                warnings.warn(
                    f"tilewright leaves {case.name} to PyTorch: {error}", RuntimeWarning, stacklevel=2
                )
                self._times[key] = math.inf, math.inf
        return self._times[key]
