"""A tensor of bench.json: its type, its shape and the data that fills it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tilewright.formats.fields import (
    Fields,
    as_finite,
    as_integer,
    as_list,
    as_number,
    as_text,
    one_of,
    shown,
)
from tilewright.problem.case import AnyData, Cycle, Fill, Linspace, Normal, Uniform
from tilewright.problem.dtypes import DType, dtype_named
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Layout

MAX_RANK = 32
MAX_ELEMENTS = 10**36  # Far past any memory, yet a count of FLOPs still fits a float.

_as_dist = one_of("normal", "uniform", "randint", "constant", "empty")
_as_kind = one_of("values", "constant", "cycle", "linspace")


@dataclass(frozen=True, slots=True)
class Tensor:
    layout: Layout
    fill: Fill


def read_tensor(fields: Fields) -> Tensor:
    dtype, shape = fields.need("dtype", as_dtype), fields.need("shape", as_shape)
    if fields.has("data"):
        fill = _listed_fill(fields.child("data"), dtype, math.prod(shape))
    else:
        fill = _drawn_fill(fields, dtype)
    fields.ignore_rest()
    return Tensor(Layout.dense(dtype, shape), fill)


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


def _drawn_fill(fields: Fields, dtype: DType) -> Fill:
    dist = fields.get("dist", _as_dist, "empty")
    seed = fields.get("seed", as_integer, 0) % 2**63
    if dist == "empty":
        return AnyData(seed)
    if dist == "constant":
        return Cycle((fields.get("value", _element_of(dtype), 0),))
    if dist == "normal":
        if (scale := fields.get("scale", as_finite, 1.0)) < 0:
            raise fields.error("scale", f"a standard deviation cannot be negative, but it is {scale}")
        return Normal(float(scale), float(fields.get("mean", as_finite, 0.0)), seed)
    limits = _integer_limits(dtype)
    as_bound = _element_of(dtype) if limits else as_integer if dist == "randint" else as_finite
    lowest, highest = limits or (-1, 1)
    low, high = fields.get("min", as_bound, lowest), fields.get("max", as_bound, highest)
    if low > high:
        raise fields.error("min", f"{low} is above max, which is {high}")
    return Uniform(low, high, seed, whole=dist == "randint")


def _listed_fill(data: Fields, dtype: DType, elements: int) -> Fill:
    kind, as_element = data.need("kind", _as_kind), _element_of(dtype)
    fill: Fill
    if kind == "constant":
        fill = Cycle((data.need("value", as_element),))
    elif kind == "linspace":
        as_end = as_element if _integer_limits(dtype) else as_finite
        fill = Linspace(data.need("start", as_end), data.need("stop" if data.has("stop") else "end", as_end))
    else:
        values = data.need("values", lambda listed: tuple(map(as_element, _flattened(as_list(listed)))))
        if kind == "values" and len(values) != elements:
            raise data.error("values", f"has {len(values)} values, but the shape has {elements} elements")
        if elements and not values:
            raise data.error("values", "a cycle needs at least one value")
        fill = Cycle(values or (0,))
    data.ignore_rest()
    return fill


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
