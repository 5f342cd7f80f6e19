"""Making a quantised weight from floats, and the copy of one that `pack` holds."""

import copy
from numbers import Real
from typing import Any

import ml_dtypes
import numpy as np

from tilewright.backends import backend_named
from tilewright.dispatch.arrays import NUMPY_ARRAYS, as_numpy, torch_tensors, view_of
from tilewright.dispatch.launcher import Launcher
from tilewright.dispatch.quantised import NBits, PackedQuantised, Scaled, blocks_of, line_parts
from tilewright.dispatch.staging import as_array, flag
from tilewright.dispatch.view import numpy_dtype
from tilewright.kernel.calling import Array
from tilewright.problem.blocks import Blocks
from tilewright.problem.dtypes import FLOAT32, FLOAT64, PRODUCT_FLOATS
from tilewright.problem.errors import InputError

_WEIGHTS_AT_ONCE = 1 << 18


def quantize(b: Array, *, bits: int = 4, block_size: int = 32, trans_b: bool = False) -> NBits:
    """Round a matrix of floats to `bits` bits. No weight moves by more than half of its block's scale.

    The result holds the transpose, and its arrays are of b's kind and on b's device.
    """
    view, trans_b = view_of(as_array(b, "b"), "b"), flag(trans_b, "trans_b")
    if view.dtype not in PRODUCT_FLOATS or len(view.shape) != 2:
        raise InputError(f"b is {view.dtype} {list(view.shape)}; quantize takes a matrix of floats")
    columns = as_numpy(view.array) if trans_b else as_numpy(view.array).T
    n, blocks = len(columns), blocks_of(bits, block_size, columns.shape[1])
    parts = (
        np.empty((n, blocks.per_column, blocks.size // blocks.per_byte), np.uint8),
        np.empty((n, blocks.per_column), numpy_dtype(FLOAT32 if view.dtype == FLOAT64 else view.dtype)),
        np.empty((n, blocks.zero_bytes), np.uint8),
    )
    step = max(_WEIGHTS_AT_ONCE // max(blocks.depth, 1), 1)
    for first in range(0, n, step):
        made = _rounded(columns[first : first + step], blocks, parts[1].dtype)
        for part, values in zip(parts, made, strict=True):
            part[first : first + step] = values
    held = (view.library.adopt(view_of(part), view.gpu) for part in parts)
    result = NBits(*held, k=blocks.depth, bits=blocks.bits, block_size=blocks.size)
    result._trans_b = trans_b
    return result


def _rounded(columns: Array, blocks: Blocks, scale_type: Any) -> tuple[Array, Array, Array]:
    """A block's levels span its values and zero, which so stays exact."""
    weights: Array = np.zeros((len(columns), blocks.per_column * blocks.size))
    weights[:, : blocks.depth] = columns
    weights, top = weights.reshape(len(columns), -1 if weights.size else 0, blocks.size), 2**blocks.bits - 1
    if not (abs(weights) <= float(ml_dtypes.finfo(scale_type).max)).all():
        raise InputError(f"b has values that are NaN or beyond {scale_type}, which no level can stand for")
    least, most = weights.min(-1, initial=0), weights.max(-1, initial=0)
    exact = (most - least) / top
    scales = exact.astype(scale_type)
    scales.view(f"u{scales.itemsize}")[...] += scales.astype(np.float64) < exact  # Rounds up.
    steps = np.where(exact > 0, scales.astype(np.float64), 1)
    zeros = np.rint(-least / steps)
    levels = (np.rint(weights / steps[..., None]) + zeros[..., None]).clip(0, top)
    zeros = np.pad(zeros, [(0, 0), (0, -blocks.per_column % blocks.per_byte)])
    return _packed(levels, blocks), scales, _packed(zeros, blocks)


def _packed(levels: Array, blocks: Blocks) -> Array:
    whole, each = levels.astype(np.uint8), blocks.per_byte
    return sum(whole[..., place::each] << place * blocks.bits for place in range(each))


def pack_quantised(
    launcher: Launcher, b: NBits | Scaled, trans_b: bool, backend: str | None
) -> PackedQuantised:
    """Kernels read these layouts at full speed. The copy lies along K, and stays on the device."""
    trans_b, own = flag(trans_b, "trans_b"), copy.copy(b)
    first = view_of(b.blocks if isinstance(b, NBits) else b.values, "b")
    device = launcher.device_for(backend, first.gpu)
    owner = backend_named(device.backend)
    gpu = owner.gpu(device)
    # Where the back end reads either kind in place, a tensor stays one, which PyTorch's transforms can use.
    in_place = owner.runs_on_host or owner.takes_tensors
    library = torch_tensors() if gpu is not None else first.library if in_place else NUMPY_ARRAYS

    def held(part: Any) -> Any:
        if part is None or isinstance(part, Real):
            return part
        kept = library.adopt(view_of(np.array(as_numpy(part), order="C")), gpu)
        owner.keep(kept)
        return kept

    if isinstance(own, NBits):
        if trans_b and not own._trans_b:
            raise InputError("trans_b=True, but NBits stand for K×N as they are; leave it out")
        own.blocks, own.scales, own.zero_points = map(held, (own.blocks, own.scales, own.zero_points))
        trans_b = own._trans_b
    else:
        own.scale, own.zero_point = map(held, line_parts(b, "b", -1 if trans_b else -2, trans_b))
        if own.values.ndim < 2:
            own.values = held(own.values)
        else:
            columns = held(own.values if trans_b else own.values.swapaxes(-1, -2))
            own.values = columns.swapaxes(-1, -2)
    return PackedQuantised(device.backend, device.index, first.dtype, own.shape, trans_b, own)
