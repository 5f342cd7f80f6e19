"""What a result must be: equal to the reference bit for bit, or within the bounds of float arithmetic."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tilewright.kernel.calling import Array
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.dtypes import FLOAT8, FLOAT32, FLOAT64, DType
from tilewright.problem.epilogue import Expr, activation_of, activations_in
from tilewright.problem.signature import Signature
from tilewright.reference.operators import (
    ALL_FUNCTIONS,
    Epilogue,
    Inputs,
    depth,
    float_product,
    magnitude_product,
    output_layout,
    widest,
)
from tilewright.reference.toolkit import Toolkit, word_size

# Cutting both factors to TF32's 10 bits of fraction changes a product by at most this share.
_TF32_ERROR = 2.0**-9
# What rounding to int8 costs: a value, as a share of its block's largest, and a result on random data.
_INT8_ERROR, _INT8_LIMIT = 1 / 254, 0.02
# The 8-bit tensor cores cut each of a block's 128 products to 13 bits below the block's sum so far.
_FP8_ERROR = 128 * 2.0**-13
# Relative Frobenius errors past which a peer is wrong. Libraries may add partial sums in the output's type.
_PEER_LIMITS = {"float16": 1e-2, "bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-12}
# How far a float moves on becoming an integer: int8 is rounded, and int32 is cut.
_TO_INTEGER = {"int8": 0.5, "int32": 1.0}


@dataclass(frozen=True, slots=True)
class Verdict:
    fault: str | None = None
    error: float | None = None  # Relative Frobenius error, for floats.


class Expected(ABC):
    def __init__(self, toolkit: Toolkit, signature: Signature) -> None:
        self._toolkit = toolkit
        self._layout = output_layout(signature)

    @abstractmethod
    def measure(self, result: Array) -> list[Array]:
        """Scalars that describe a result. They stay on the device, so that the caller waits only once."""

    @abstractmethod
    def judge(self, result: Array, measures: list[float], lenient: bool) -> Verdict:
        """Given the fetched measures. Peers are judged leniently."""

    def _locate(self, faults: list[Array], per_element: int = 1) -> tuple[int, str]:
        """The flat index of the first fault, and the start of a message. There is one mask for each chunk."""
        counts = [int(mask.sum()) for mask in faults]
        chunk = next(index for index, count in enumerate(counts) if count)
        first = chunk * self._toolkit.chunk + int(self._toolkit.cast(faults[chunk], "int8").argmax())
        index = [int(axis) for axis in np.unravel_index(first // per_element, self._layout.shape)]
        wrong, total = ceil_div(sum(counts), per_element), math.prod(self._layout.shape)
        return first, f"{wrong} of {total} elements are wrong; the first, at {index},"


class ExpectedBits(Expected):
    def __init__(self, toolkit: Toolkit, signature: Signature, words: Array) -> None:
        super().__init__(toolkit, signature)
        self._words = words
        self._chunks = toolkit.chunks(len(words))

    def measure(self, result: Array) -> list[Array]:
        words = self._toolkit.words(result, self._layout.dtype)
        return [(words[chunk] != self._words[chunk]).any() for chunk in self._chunks]

    def judge(self, result: Array, measures: list[float], lenient: bool) -> Verdict:
        if not any(measures):
            return Verdict()
        dtype = self._layout.dtype
        words = self._toolkit.words(result, dtype)
        faults = [words[chunk] != self._words[chunk] for chunk in self._chunks]
        first, opening = self._locate(faults, dtype.size // word_size(dtype))
        return Verdict(f"{opening} is {_shown(words[first], dtype)}, not {_shown(self._words[first], dtype)}")


class ExpectedFloats(Expected):
    """On random data, rounding errors partly cancel, so the bounds are tighter than for a file's data."""

    def __init__(
        self,
        toolkit: Toolkit,
        signature: Signature,
        inputs: Inputs,
        alpha: complex,
        beta: complex,
        random: bool,
        products: tuple[Array, Array] | None = None,
    ) -> None:
        super().__init__(toolkit, signature)
        self._parts = 1 + self._layout.dtype.is_complex  # Each is judged alone.
        dtype, k = self._layout.dtype.part, max(depth(signature), 1) * self._parts
        # An integer result was a float32 first.
        output = ml_dtypes.finfo(dtype.name if dtype.is_float else "float32")
        accumulator = np.finfo(np.float64 if dtype == FLOAT64 else np.float32)
        tf32 = signature.a.dtype.part == FLOAT32 and signature.precision == "tf32"
        self._largest = float(output.max)
        fp8 = signature.precision == "fp8" and signature.is_all_float8
        self._peer_limit = _PEER_LIMITS.get(dtype.name, 0.0)
        self._peer_limit = max(self._peer_limit, (tf32 or fp8) * _PEER_LIMITS["float16"])
        int8 = signature.precision == "int8"
        self._peer_limit += int8 * _INT8_LIMIT
        self._limit = math.inf
        if random and signature.a.dtype.part == FLOAT32:
            self._limit = tf32 * _TF32_ERROR + int8 * _INT8_LIMIT + 5e-6 * max(1, math.sqrt(k / 16384))

        # The worst case is K, but the epilogue's roundings keep it from falling below the other bound.
        share = (4 * math.sqrt(k) if random else max(k, 4 * math.sqrt(k))) * float(accumulator.eps) / 2
        share += (tf32 * _TF32_ERROR + int8 * _INT8_ERROR) * (min(1, 8 / math.sqrt(k)) if random else 1)
        share += fp8 * _FP8_ERROR * (0.5 / math.sqrt(k) if random else 1)
        share += len(signature.rare_parts) * float(accumulator.eps) / 2  # Each may round once more.
        for function in map(ALL_FUNCTIONS.__getitem__, activations_in(signature.epilogue)):
            share = share * function.slope + function.roundings * float(accumulator.eps) / 2
        self._rounding = rounding = float(output.eps) / 2
        underflow = float(output.smallest_subnormal) + k * abs(alpha) * float(accumulator.smallest_subnormal)
        underflow += _TO_INTEGER.get(dtype.name, 0)

        self._across_step = _across_step(toolkit, signature, inputs, alpha, beta, share)
        values, magnitude = values_and_magnitude(toolkit, signature, inputs, alpha, beta, products=products)
        values = _saturated(values, dtype)
        self._values, self._tolerance = values, magnitude  # The magnitude becomes the tolerance in place.
        self._chunks = toolkit.chunks(len(values))
        measures = []
        for chunk in self._chunks:
            size, tolerance = abs(values[chunk]), magnitude[chunk]
            measures += [toolkit.norm(size), toolkit.norm(tolerance), tolerance.max()]
            tolerance *= share * (1 + rounding)
            tolerance += size * rounding + underflow
        fetched = toolkit.fetch(measures)

        # Past this tolerance, the sum may overflow in the accumulator, before or after alpha is applied.
        self._overflowing = share * float(accumulator.max) * min(1, abs(alpha) or 1)
        reach = min(self._largest / 2, self._overflowing / share / 2)
        self._ordinary = all(peak < reach for peak in fetched[2::3])
        self._norm, magnitude_norm = math.hypot(*fetched[0::3]), math.hypot(*fetched[1::3])
        if not self._ordinary:
            self._norm, magnitude_norm = self._norm_in_range(), 0.0
        # A few outputs can all be near zero by chance, so limits apply to the norm that is typical.
        self._typical_norm = max(self._norm, magnitude_norm / math.sqrt(k))

    def measure(self, result: Array) -> list[Array]:
        flat, measures = self._flat(result), []
        for chunk in self._chunks:
            errors = self._errors(flat, chunk)
            measures += [self._within(errors, chunk).all(), self._toolkit.norm(errors)]
        return measures

    def judge(self, result: Array, measures: list[float], lenient: bool) -> Verdict:
        distance = math.hypot(*measures[1::2])
        error = distance / self._norm if 0 < self._norm < math.inf and math.isfinite(distance) else None
        error = 0.0 if distance == 0 else error
        if lenient and distance <= self._peer_limit * self._typical_norm < math.inf:
            return Verdict(None, error)
        if not all(measures[0::2]):
            flat = self._flat(result)
            faults = [~self._within(self._errors(flat, chunk), chunk) for chunk in self._chunks]
            first, opening = self._locate(faults, self._parts)
            got, wanted, tolerance = (float(array[first]) for array in (flat, self._values, self._tolerance))
            return Verdict(f"{opening} is {got:.9g}, not {wanted:.9g} ± {tolerance:.2g}", error)
        if distance > self._limit * self._typical_norm:
            relative = distance / self._typical_norm
            return Verdict(f"the relative Frobenius error is {relative:.2g}, over {self._limit:.2g}", error)
        return Verdict(None, error)

    def _flat(self, result: Array) -> Array:
        flat = result.ravel()
        return self._toolkit.reinterpret(flat, self._layout.dtype.part.name) if self._parts > 1 else flat

    def _errors(self, flat: Array, chunk: slice) -> Array:
        """Absolute errors. A rightly infinite or NaN result has none."""
        xp, wanted = self._toolkit.xp, self._values[chunk]
        got = self._toolkit.cast(flat[chunk], "float64")
        if self._across_step is not None:
            other = self._across_step[chunk]
            wanted = xp.where(abs(got - other) < abs(got - wanted), other, wanted)
        if self._ordinary:
            got -= wanted
            return xp.abs(got, out=got)
        tolerance, finite = self._tolerance[chunk], xp.isfinite(wanted)
        same = (got == wanted) | (xp.isnan(got) & xp.isnan(wanted))
        rounds_to_inf = xp.isinf(got) & (xp.sign(got) * wanted + tolerance >= self._largest)
        sum_overflows = ~xp.isfinite(got) & (tolerance - abs(wanted) * self._rounding >= self._overflowing)
        return xp.where(same | (finite & (rounds_to_inf | sum_overflows)), 0.0, abs(got - wanted))

    def _within(self, errors: Array, chunk: slice) -> Array:
        within = errors <= self._tolerance[chunk]
        # Where the reference is infinite or NaN, so is the tolerance.
        return within if self._ordinary else (within & (errors < math.inf)) | (errors == 0)

    def _norm_in_range(self) -> float:
        toolkit = self._toolkit
        parts = (self._values[chunk] for chunk in self._chunks)
        norms = [toolkit.norm(toolkit.xp.where(abs(part) <= self._largest, part, 0.0)) for part in parts]
        return math.hypot(*toolkit.fetch(norms))


def values_and_magnitude(
    toolkit: Toolkit,
    signature: Signature,
    inputs: Inputs,
    alpha: complex,
    beta: complex,
    part: Expr | None = None,
    products: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """The result, and the sum of its terms' sizes, such as |alpha|·|A|·|B| + |beta|·|C|. Both are flat.

    A complex element counts as its two parts. Any `products` are A·B and |A|·|B|, and are overwritten.
    """
    scalars, tree, dtype = {"alpha": alpha, "beta": beta}, part or signature.epilogue, widest(signature)
    sums = products[0] if products else float_product(toolkit, signature, inputs)
    values = Epilogue(toolkit, sums, inputs, scalars, dtype).visit(tree)
    del sums
    magnitude = products[1] if products else magnitude_product(toolkit, signature, inputs, abs(alpha))
    sizes = Epilogue(toolkit, magnitude, inputs, scalars, dtype, sizes=True).visit(tree).ravel()
    if signature.a.dtype.is_complex:
        return toolkit.reinterpret(values.ravel(), "float64"), toolkit.xp.stack([sizes, sizes], 1).ravel()
    return values.ravel(), sizes


def _across_step(
    toolkit: Toolkit, signature: Signature, inputs: Inputs, alpha: complex, beta: complex, share: float
) -> Array | None:
    """A clipped ReLU jumps at its threshold. This is the result if rounding takes x to the other side."""
    node, xp = activation_of(signature.epilogue), toolkit.xp
    if node is None or node.activation != "clipped_relu":
        return None
    x, size = values_and_magnitude(toolkit, signature, inputs, alpha, beta, node.x)
    thresholds = node.arguments[0] + xp.where(x > node.arguments[0], size, -size) * share
    del x, size
    scalars = {"alpha": alpha, "beta": beta}
    moved = Epilogue(
        toolkit, float_product(toolkit, signature, inputs), inputs, scalars, thresholds=thresholds
    )
    return _saturated(moved.visit(signature.epilogue).ravel(), output_layout(signature).dtype)


def _saturated(values: Array, dtype: DType) -> Array:
    if dtype in FLOAT8:
        largest = float(ml_dtypes.finfo(dtype.name).max)
        return values.clip(-largest, largest)
    return values if dtype.is_float else values.clip(np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)


def _shown(word: Array, dtype: DType) -> str:
    if dtype.kind == "signed":
        return str(int(word))
    return f"{int(word) % (1 << 8 * word_size(dtype)):#x}"
