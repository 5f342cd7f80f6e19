"""Holds a result that the reference has accepted against what the input file expects of it."""

import math

import numpy as np

from tilewright.kernel.calling import Array
from tilewright.problem.case import Expectation
from tilewright.problem.dtypes import DType
from tilewright.problem.signature import Layout
from tilewright.reference.expected import Expected
from tilewright.reference.toolkit import Toolkit


def unmet(
    toolkit: Toolkit,
    expectation: Expectation,
    layout: Layout,
    result: Array,
    words: Array,
    reference: Expected,
    noun: str,
) -> str | None:
    """`words` are the values that the file expects, in the result's type."""
    dtype, count = layout.dtype, math.prod(layout.shape)
    got, wanted = result.ravel(), toolkit.reinterpret(words, dtype.name)
    tolerances = expectation.tolerances
    if tolerances is None and dtype.is_float:
        # A file that names no tolerance is allowed the same rounding as a kernel.
        shaped = wanted.reshape(layout.shape)
        if not reference.judge(shaped, toolkit.fetch(reference.measure(shaped)), lenient=False).fault:
            return None
    absolute, relative = tolerances or (0.0, 0.0)
    agree = (toolkit.words(result, dtype) == words).reshape(count, -1).all(1)
    if dtype.is_float or (dtype.is_integer and (absolute or relative)):
        xp, left, right = toolkit.xp, toolkit.cast(got, "float64"), toolkit.cast(wanted, "float64")
        excess = abs(left - right) - (absolute + relative * abs(right))
        agree |= (xp.isfinite(right) & (excess <= 0)) | (xp.isnan(left) & xp.isnan(right))
        # The first to differ may differ by mere rounding, so the message shows the worst.
        worst = xp.where(agree, -1.0, xp.where(xp.isnan(excess), math.inf, excess)).argmax()
    else:
        worst = toolkit.cast(~agree, "int8").argmax()
    if not (differing := count - int(agree.sum())):
        return None

    value, expected = (_shown(array[int(worst)].item(), dtype) for array in (got, wanted))
    index = [int(axis) for axis in np.unravel_index(int(worst), layout.shape)]
    place = f"at {index}; {differing} of {count} elements differ"
    limits = [f"{absolute:g}"] * (absolute > 0) + [f"{relative:g} of the value"] * (relative > 0)
    tolerance = f"tolerance is {' plus '.join(limits) or 0}"
    if expectation.values is None:
        return (
            f"the file's {tolerance}, and the {noun} is {value} where the reference is {expected} ({place})"
        )
    stated = f"; its {tolerance}" if limits else ""
    return f"the file expects {expected} where the {noun} is {value} ({place}{stated})"


def _shown(value: float, dtype: DType) -> str:
    if not dtype.is_float:
        return str(value)
    return str(np.float32(value) if dtype.size <= 4 else value).removesuffix(".0")
