"""Data for a tensor, as flat words (see `toolkit.word_size`). The same arguments give the same data."""

import math
import zlib

import numpy as np

from tilewright.kernel.calling import Array
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.case import AnyData, Cycle, Fill, Linspace, Normal, Uniform, Waves
from tilewright.problem.dtypes import DType
from tilewright.reference.storage import signed
from tilewright.reference.toolkit import HostToolkit, Toolkit, word_size, word_type

# With these bits set, a word is a NaN in the float types of its size.
_NAN_BITS = {1: 0x7F, 2: 0x7F81, 4: 0x7F80_0001, 8: 0x7FF0_0000_7F80_0001}


def filled(toolkit: Toolkit, fill: Fill, dtype: DType, count: int, salt: str) -> Array:
    """The salt keeps tensors that share a seed independent."""
    match fill:
        case AnyData() if _is_whole(dtype):
            return any_bits(toolkit, dtype, count, f"{salt} {fill.seed}")
        case AnyData() if dtype.is_complex:
            return toolkit.reinterpret(filled(toolkit, fill, dtype.part, 2 * count, salt), word_type(dtype))
        case AnyData():
            return filled(toolkit, Normal(seed=fill.seed), dtype, count, salt)
        case Cycle():
            period = toolkit.upload(_exact_words(fill.values, dtype))
            repeats = ceil_div(count, len(fill.values))
            words = toolkit.xp.tile(period, (repeats,))[: count * dtype.size // word_size(dtype)]
            if fill.nans:
                words[fill.nans.start : fill.nans.stop] = int(_exact_words((math.nan,), dtype)[0])
            return words
        case Normal():
            precise = dtype.size > 4 or _is_whole(dtype)
            values = toolkit.normal(count, _seed(f"{salt} {fill.seed}"), "float64" if precise else "float32")
            values *= fill.scale
            values += fill.mean
        case Uniform():
            values = _spread(toolkit, toolkit.uniform(count, _seed(f"{salt} {fill.seed}")), fill, dtype)
        case Linspace():
            index, last = toolkit.cast(toolkit.arange(count), "float64"), max(count - 1, 1)
            # Dividing last keeps whole steps exact. The power of two only keeps the sum in range.
            unit = 2.0 ** -last.bit_length()
            values = (fill.start * unit * (last - index) + fill.stop * unit * index) / (last * unit)
        case Waves():
            index = toolkit.cast(toolkit.arange(count), "float64") + fill.seed % 2**20
            values = toolkit.xp.sin(index * fill.sin_step)
            index *= fill.cos_step
            values += toolkit.xp.cos(index, out=index)
            del index
            values *= fill.scale / 2
            values += fill.offset
    return _encoded(toolkit, values, dtype)


def any_bits(toolkit: Toolkit, dtype: DType, count: int, salt: str) -> Array:
    """Random bit patterns. In a float type, at least a third of them are NaNs."""
    words = toolkit.reinterpret(toolkit.random_bytes(count * dtype.size, _seed(salt)), word_type(dtype))
    if dtype.kind == "bool":
        words &= 1
    elif not _is_whole(dtype):
        words[1::3] |= _NAN_BITS[word_size(dtype)]
    return words


def _spread(toolkit: Toolkit, values: Array, fill: Uniform, dtype: DType) -> Array:
    low, high = float(fill.low), float(fill.high)
    if not (fill.whole or _is_whole(dtype)):
        return low * (1 - values) + high * values
    if _is_whole(dtype):
        least, most = _limits(dtype)
        low, high = max(low, least), min(high, most)
    values *= float(math.floor(high) - math.ceil(low) + 1)
    toolkit.xp.floor(values, out=values)
    values += float(math.ceil(low))
    return values


def _encoded(toolkit: Toolkit, values: Array, dtype: DType) -> Array:
    if not _is_whole(dtype):
        return toolkit.words(toolkit.cast(values, dtype.name), dtype)
    values = values.round().clip(*_limits(dtype))
    if dtype.name == "uint64":
        values = toolkit.xp.where(values >= 2.0**63, values - 2.0**64, values)
    return toolkit.cast(toolkit.cast(values, "int64"), word_type(dtype))


def _exact_words(values: tuple[float, ...], dtype: DType) -> Array:
    if dtype.is_integer and all(isinstance(value, int) for value in values):
        # float64 would round the large ones.
        return np.array([signed(int(value), dtype.size) for value in values], word_type(dtype))
    return _encoded(HostToolkit(), np.array(values, np.float64), dtype)


def _limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest float64 that a type of whole numbers holds."""
    bits = 1 if dtype.kind == "bool" else 8 * dtype.size - (dtype.kind == "signed")
    return -(2.0**bits) if dtype.kind == "signed" else 0.0, float(math.floor(math.nextafter(2.0**bits, 0)))


def _is_whole(dtype: DType) -> bool:
    return dtype.kind not in ("float", "complex")


def _seed(text: str) -> int:
    return zlib.crc32(text.encode())
