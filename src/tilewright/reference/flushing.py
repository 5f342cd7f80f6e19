"""Whether a wrong result is what a device gives that takes subnormal floats for zero."""

from collections.abc import Mapping

import ml_dtypes

from tilewright.kernel.calling import Array
from tilewright.problem.dtypes import FLOAT32, FLOAT64, DType
from tilewright.problem.signature import Role, Signature
from tilewright.reference.expected import ExpectedFloats, values_and_magnitude
from tilewright.reference.operators import depth, output_layout
from tilewright.reference.toolkit import Toolkit


def flushing_explains(
    toolkit: Toolkit,
    signature: Signature,
    inputs: Mapping[Role, Array],
    alpha: complex,
    beta: complex,
    result: Array,
) -> bool:
    """A device may flush what it reads, what it computes, or both."""
    xp, dtype = toolkit.xp, output_layout(signature).dtype
    got = toolkit.cast(result, "float64").ravel()
    least, least_sum = _least_normal(dtype), _least_normal(FLOAT64 if dtype == FLOAT64 else FLOAT32)
    kept_subnormal = (got != 0) & (abs(got) < least_sum)
    # Each product and each sum can lose just under the least normal number, and none more than it holds.
    most_lost = (2 * depth(signature) * abs(alpha) + 3) * least_sum

    flushed = {role: _flushed(toolkit, inputs[role], x.dtype) for role, x in signature.inputs.items()}
    for read in (flushed, inputs):
        values, magnitude = values_and_magnitude(toolkit, signature, read, alpha, beta)
        lost = abs(got - values) <= toolkit.cast(magnitude, "float64").clip(0, most_lost)
        excused = (lost & ~kept_subnormal) | ((got == 0) & (abs(values) < least))
        mended = toolkit.cast(xp.where(excused, values, got), dtype.name).reshape(result.shape)
        expected = ExpectedFloats(toolkit, signature, read, alpha, beta, random=False)
        if not expected.judge(mended, toolkit.fetch(expected.measure(mended)), lenient=False).fault:
            return True
    return False


def _flushed(toolkit: Toolkit, array: Array, dtype: DType) -> Array:
    if not dtype.is_float:
        return array
    values = toolkit.cast(array, "float64")
    return toolkit.xp.where(abs(values) < _least_normal(dtype), 0.0, values)


def _least_normal(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.name).smallest_normal)
