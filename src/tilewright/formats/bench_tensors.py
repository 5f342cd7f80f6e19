"""A tensor of bench.json: its type, its shape and the data that fills it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from unicodedata import normalize

from tilewright.formats.fields import (
    Fields,
    as_finite,
    as_flag,
    as_integer,
    as_list,
    as_number,
    as_text,
    shown,
)
from tilewright.formats.spelling import hint
from tilewright.problem.case import AnyData, Cycle, Fill, Linspace, Normal, Uniform, Waves
from tilewright.problem.dtypes import DType, dtype_named
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Layout

MAX_RANK = 32
MAX_ELEMENTS = 10**36  # Far past any memory, yet a count of FLOPs still fits a float.

_LONGEST_PERIOD = 1 << 16

Note = Callable[[str, str], None]  # Takes a remark about a case, and any advice to end it with.


@dataclass(frozen=True, slots=True)
class Tensor:
    layout: Layout
    fill: Fill
    spelled_out: bool  # The file fixes every element, so upstream's data is the same as ours.


def read_tensor(fields: Fields, note: Note) -> Tensor:
    layout = Layout.dense(fields.need("dtype", as_dtype), fields.need("shape", as_shape))
    if not fields.has("data"):
        return _read(fields, "dist", fields.get("dist", as_text, "empty"), layout, note)
    tensor = read_data(fields.child("data"), layout, note)
    fields.ignore_rest()
    return tensor


def read_data(data: Fields, layout: Layout, note: Note) -> Tensor:
    return _read(data, "kind", data.need("kind", as_text), layout, note)


def _read(fields: Fields, key: str, kind: str, layout: Layout, note: Note) -> Tensor:
    elements = math.prod(layout.shape)
    seed = fields.get("seed", as_integer, 0) % 2**63
    if (read_fill := _BY_LOWER_CASE.get(re.sub(r"[\W_]", "", normalize("NFKC", kind)).lower())) is None:
        note(f"{fields.path}.{key} {kind!r} is unknown, so seeded data stands in", hint(kind, _KINDS))
        return Tensor(layout, AnyData(seed), not elements)
    fill = read_fill(fields, layout.dtype, elements, seed)
    spelled_out = read_fill in (_values, _cycle, _constant)
    if isinstance(fill, Linspace):  # How upstream rounds to an integer type is not known.
        spelled_out = (
            not _integer_limits(layout.dtype) or (fill.stop - fill.start) % max(elements - 1, 1) == 0
        )
    # A key of `data` that is not understood may change the values.
    ignored = fields.ignore_rest() and key == "kind"
    return Tensor(layout, fill, not elements or (spelled_out and not ignored))


def as_dtype(value: object) -> DType:
    return dtype_named(as_text(value))


def as_shape(value: object) -> tuple[int, ...]:
    extents = as_list(value)
    if len(extents) > MAX_RANK:
        raise InputError(f"has {len(extents)} axes; the limit is {MAX_RANK}")
    shape = tuple(extent if type(extent) is int else as_integer(extent) for extent in extents)
    if min(shape, default=0) < 0:
        raise InputError(f"{list(shape)} has a negative size")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise InputError(f"has more elements than the limit of {MAX_ELEMENTS:.0e}")
    return shape


def _any(fields: Fields, dtype: DType, elements: int, seed: int) -> Fill:
    return AnyData(seed)


def _normal(fields: Fields, dtype: DType, elements: int, seed: int) -> Fill:
    if (scale := fields.get("scale", as_finite, 1.0)) < 0:
        raise fields.error("scale", f"a standard deviation cannot be negative, but it is {scale}")
    mean = fields.get("offset" if fields.has("offset") else "mean", as_finite, 0.0)
    return Normal(float(scale), float(mean), seed)


def _uniform(fields: Fields, dtype: DType, elements: int, seed: int, whole: bool = False) -> Fill:
    limits = _integer_limits(dtype)
    lowest: float
    highest: float
    lowest, highest = limits or (-1, 1)
    if not whole and any(map(fields.has, ("scale", "offset", "signed"))):
        scale, offset = fields.get("scale", as_finite, 1), fields.get("offset", as_finite, 0)
        lowest, highest = sorted((offset - scale * fields.get("signed", as_flag, True), offset + scale))
    as_bound = _element_of(dtype) if limits else as_integer if whole else as_finite
    low, high = fields.get("min", as_bound, lowest), fields.get("max", as_bound, highest)
    if low > high:
        raise fields.error("min", f"{low} is above max, which is {high}")
    return Uniform(low, high, seed, whole)


def _nibble_pairs(fields: Fields, dtype: DType, elements: int, seed: int) -> Fill:
    return AnyData(seed) if dtype.is_integer else Uniform(0, 255, seed, whole=True)


def _linear_mod(fields: Fields, dtype: DType, elements: int, seed: int) -> Fill:
    if (modulus := fields.get("mod", as_integer, 256)) < 1:
        raise fields.error("mod", f"must be at least 1, but it is {modulus}")
    step, offset = fields.get("step", as_integer, 1), fields.get("offset", as_finite, 0)
    period = min(modulus, max(elements, 1), _LONGEST_PERIOD)
    return Cycle(tuple(index * step % modulus + offset for index in range(period)))


def _waves(fields: Fields, dtype: DType, elements: int, seed: int) -> Fill:
    defaults = {"sinStep": 0.17, "cosStep": 0.31, "scale": 1, "offset": 0}
    sin_step, cos_step, scale, offset = (float(fields.get(k, as_finite, v)) for k, v in defaults.items())
    return Waves(sin_step, cos_step, scale, offset, seed)


def _constant(fields: Fields, dtype: DType, elements: int, seed: int) -> Fill:
    as_element = _element_of(dtype)
    return Cycle(
        (fields.need("value", as_element) if fields.has("kind") else fields.get("value", as_element, 0),)
    )


def _linspace(fields: Fields, dtype: DType, elements: int, seed: int) -> Fill:
    as_end = _element_of(dtype) if _integer_limits(dtype) else as_finite
    return Linspace(
        fields.need("start", as_end), fields.need("stop" if fields.has("stop") else "end", as_end)
    )


def _values(fields: Fields, dtype: DType, elements: int, seed: int) -> Fill:
    if len(values := _listed(fields, dtype)) != elements:
        raise fields.error("values", f"has {len(values)} values, but the shape has {elements} elements")
    return Cycle(values or (0,))


def _cycle(fields: Fields, dtype: DType, elements: int, seed: int) -> Fill:
    if not (values := _listed(fields, dtype)) and elements:
        raise fields.error("values", "a cycle needs at least one value")
    start, count = (
        fields.get(key, as_integer, 0) if dtype.is_float else 0 for key in ("nanStart", "nanCount")
    )
    if min(start, count) < 0:
        raise fields.error("nanStart" if start < 0 else "nanCount", "cannot be negative")
    return Cycle(values or (0,), range(min(start, elements), min(start + count, elements)))


# Upstream names some under `dist` and some under `data.kind`. Here each may stand in either place.
_KINDS: dict[str, Callable[[Fields, DType, int, int], Fill]] = {
    "empty": _any,
    "normal": _normal,
    "uniform": _uniform,
    "randint": partial(_uniform, whole=True),
    "q4pair": _nibble_pairs,
    "linearMod": _linear_mod,
    "fillFloat32": _waves,
    "constant": _constant,
    "linspace": _linspace,
    "values": _values,
    "cycle": _cycle,
}
_BY_LOWER_CASE = {name.lower(): read_fill for name, read_fill in _KINDS.items()}


def _listed(fields: Fields, dtype: DType) -> tuple[float, ...]:
    return fields.need("values", lambda listed: tuple(map(_element_of(dtype), _flattened(as_list(listed)))))


def _flattened(values: list[object]) -> list[object]:
    return [leaf for value in values for leaf in (_flattened(value) if isinstance(value, list) else (value,))]


def _integer_limits(dtype: DType) -> tuple[int, int] | None:
    if dtype.kind in ("float", "complex"):
        return None
    count = 2 if dtype.kind == "bool" else 1 << 8 * dtype.size
    return (-count // 2, count // 2 - 1) if dtype.kind == "signed" else (0, count - 1)


def _element_of(dtype: DType) -> Callable[[object], float]:
    limits = _integer_limits(dtype)
    if limits is None:
        return as_number
    low, high = limits

    def as_element(value: object) -> int:
        element = int(value) if isinstance(value, bool) and dtype.kind == "bool" else as_integer(value)
        if not low <= element <= high:
            raise InputError(f"{shown(value)} does not fit {dtype}, which holds {low} to {high}")
        return element

    return as_element
