"""A tiling exactly as an input wrote it. No search proposes one, so any of its sizes may be unusual."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tilewright.backends.cuda.codegen import pointer_loop
from tilewright.backends.cuda.codegen.factors import factors_of
from tilewright.backends.cuda.codegen.pointer_loop import Tiling
from tilewright.backends.cuda.codegen.program import Launch, Program
from tilewright.backends.cuda.codegen.splitting import (
    Split,
    split_program,
    why_unsplittable,
)
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.backends.cuda.runtime.devices import TF32
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.family import Tile
from tilewright.problem.asked import AskedTiling
from tilewright.problem.dtypes import FLOAT32, FLOAT64
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.problem import Gemm

_MOST_THREADS = 1024
_MOST_UNROLLED = 8192  # Multiply-adds of a thread in one step. Beyond this, compiling takes minutes.
_USUAL = AskedTiling(rows=32, columns=32, depth=32, threads=128, stages=1)


@dataclass(frozen=True)
class WrittenTiling:
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    split: int
    tensor_cores: bool

    @property
    def loop(self) -> Tiling:
        return Tiling(self.rows, self.columns, self.depth, self.warps, self.stages, sliced=False, swap=False)


class AsWritten(CudaFamily[Gemm, WrittenTiling]):
    name = "as_written"
    widens_float8 = True

    def configs(self, problem: Gemm, device: Device) -> Iterable[WrittenTiling]:
        return ()

    def why_illegal(self, problem: Gemm, config: WrittenTiling, device: Device) -> str | None:
        for name in ("rows", "columns", "depth", "warps"):
            if (size := getattr(config, name)) < 1 or size & (size - 1):
                return f"Triton needs powers of two, and {name} is {size}"
        if min(config.stages, config.split) < 1:
            return "stages and split are at least 1"
        if config.warps * _warp_threads(device) > _MOST_THREADS:
            return f"{config.warps} warps are more than a block's {_MOST_THREADS} threads"
        if config.depth < (least := 32 if problem.is_integer else 16):
            return f"Triton's products of {problem.multiplied_as} need a depth of at least {least}"
        if problem.scale_depth % config.depth:
            return "a step must not reach over two scales"
        if problem.is_integer and not config.tensor_cores:
            return "Triton multiplies tiles of integers on tensor cores only"
        if config.tensor_cores and problem.multiplied_as == FLOAT32 and TF32 not in device.features:
            return f"the tensor cores of {device.name} take no TF32, from which float32 is built"
        factors, target = factors_of(problem), _target(config, device)
        if (needed := pointer_loop.shared_bytes(factors, config.loop, target)) > device.shared_bytes:
            return f"needs {needed} bytes of shared memory; {device.name} has {device.shared_bytes}"
        if (sums := config.rows * config.columns // (config.warps * _warp_threads(device))) > 255:
            return f"its sums alone take {sums} of a thread's 255 registers"
        if not config.tensor_cores and max(sums, 1) * config.depth > _MOST_UNROLLED:
            return f"each thread would unroll more than {_MOST_UNROLLED} multiply-adds in one step"
        return why_unsplittable(problem.k, config.split, config.depth) or pointer_loop.why_sum_too_long(
            factors, config.split, config.depth
        )

    def estimate_us(self, problem: Gemm, config: WrittenTiling, device: Device) -> float:
        return float("inf")  # It is never ranked.

    def tile(self, problem: Gemm, config: WrittenTiling) -> Tile:
        return Tile(config.rows, config.columns, config.split)

    def program(self, problem: Gemm, config: WrittenTiling, device: Device) -> Program:
        def loop(split: Split | None) -> Launch:
            launch = pointer_loop.loop_launch(factors_of(problem), config.loop, device, split)
            is_plain = not config.tensor_cores and problem.multiplied_as != FLOAT64
            plain = {**launch.settings, "arithmetic": "plain_f32"}
            return replace(launch, settings=plain) if is_plain else launch

        return split_program(factors_of(problem), config.split, config.depth, device, loop)


def tiled_as(problem: Gemm, asked: AskedTiling, device: Device) -> tuple[Candidate, str | None]:
    given = replace(
        _USUAL, **{name: getattr(asked, name) for name in asked.__slots__ if getattr(asked, name)}
    )
    assert given.threads is not None
    warps, spare = divmod(given.threads, _warp_threads(device))
    if spare:
        raise UnsupportedError(f"{given.threads} threads are not whole warps of {_warp_threads(device)}")
    has_cores = problem.multiplied_as != FLOAT32 or TF32 in device.features
    config = {name: getattr(given, name) for name in ("rows", "columns", "depth", "stages", "split")}
    config |= {
        "warps": warps,
        "tensor_cores": has_cores if asked.tensor_cores is None else asked.tensor_cores,
    }
    note = None
    if problem.multiplied_as == FLOAT64 and asked.tensor_cores is not None:
        note = "for float64, Triton decides whether tensor cores are used"
    return Candidate.of(AsWritten.name, config), note


def _warp_threads(device: Device) -> int:
    return 64 if device.architecture.startswith("gfx9") else 32


def _target(config: WrittenTiling, device: Device) -> Device:
    """Without tensor cores, no tile is converted, and so none needs room of its own."""
    return device if config.tensor_cores else replace(device, features=())
