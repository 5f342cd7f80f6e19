"""The probes of a GPU's peaks: products of tiles that are loaded once, and streams of memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch

from tilewright.backends.cuda.codegen.types import TYPES
from tilewright.backends.cuda.runtime.devices import TF32, WITHOUT_NARROW_DOT
from tilewright.backends.cuda.runtime.kernels import Address, Number, TritonKernel
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import Probe
from tilewright.problem.dtypes import FLOAT8, FLOAT16, FLOAT32, INT8, DType
from tilewright.problem.signature import Precision

_SOURCE = """\
import triton
import triton.language as tl


@triton.jit
def chain(factors, sums, steps):
    lines, ks = tl.arange(0, {side}), tl.arange(0, {depth})
    a = tl.load(factors + lines[:, None] * {depth} + ks[None, :])
    b = tl.load(factors + ({side} + lines[None, :]) * {depth} + ks[:, None])
    total = tl.zeros([{side}, {side}], sums.dtype.element_ty)
    for _ in range(steps):
        total = tl.dot(a, b, total, input_precision="{precision}", out_dtype=sums.dtype.element_ty)
    tl.store(sums + lines[:, None] * {side} + lines[None, :], total)
"""
_STEPS = 256
_BLOCKS_PER_UNIT = 12  # Whole waves, whether two, three, four or six fit a multiprocessor.
_PRODUCTS_OF_A_SPLIT = 3


@dataclass(frozen=True)
class Chain:
    """One instruction that multiplies tiles, of which a product needs `cost`."""

    dtype: DType
    precision: str = "ieee"
    cost: int = 1

    @property
    def tile(self) -> tuple[int, int]:
        """Its side and its depth."""
        is_fast = TYPES[self.dtype].narrow or self.precision == "tf32"
        return (128, 128 // self.dtype.size) if is_fast else (64, 16)

    def kernel(self, blocks: int, steps: int) -> TritonKernel:
        (side, depth), kind = self.tile, TYPES[self.dtype]
        parameters = {
            "factors": Address(kind.triton, "factors", multiple_of=16),
            "sums": Address("i32" if self.dtype.is_integer else TYPES[kind.summed].triton, "sums"),
        }
        source = _SOURCE.format(side=side, depth=depth, precision=self.precision)
        return TritonKernel(
            "chain", source, (blocks, 1, 1), {"num_warps": 4}, {**parameters, "steps": Number("i32", steps)}
        )


def chains(device: Device, dtype: DType, precision: Precision) -> list[Chain]:
    """The ways in which our kernels can multiply this type."""
    if dtype in FLOAT8:  # The tensor cores take as many of them as of int8.
        dtype = INT8 if precision == "fp8" else FLOAT16
    if device.architecture in WITHOUT_NARROW_DOT and (dtype == FLOAT32 or TYPES[dtype].narrow):
        return [Chain(FLOAT32)]
    if dtype != FLOAT32:
        return [Chain(TYPES[dtype].prepared)]
    lossy = [Chain(FLOAT32, "tf32")] if precision == "tf32" and TF32 in device.features else []
    return [Chain(FLOAT32), Chain(FLOAT16, cost=_PRODUCTS_OF_A_SPLIT), *lossy]


def arithmetic(device: Device, dtype: DType, precision: Precision) -> Iterator[Probe]:
    blocks = _BLOCKS_PER_UNIT * device.units
    for chain in chains(device, dtype, precision):
        side, depth = chain.tile
        # Zeros draw the least power, so the clock stays at its highest.
        factors = torch.zeros(2 * side * depth * chain.dtype.size, dtype=torch.uint8, device="cuda")
        sums = torch.empty(side * side, dtype=torch.float64, device="cuda")
        step = chain.kernel(blocks, _STEPS).load(device.architecture, device.index)
        call = partial(step, {"factors": factors.data_ptr(), "sums": sums.data_ptr()})
        yield Probe(call, 2 * side * side * depth * _STEPS * blocks / chain.cost)


def memory(device: Device, size: int) -> Iterator[Probe]:
    both = torch.ones(2, size // 8, device="cuda")
    yield Probe(both.sum, both.nbytes)
    yield Probe(lambda: torch.neg(both[0], out=both[1]), both.nbytes)
