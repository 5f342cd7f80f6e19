"""The pass that rewrites factors for tensor cores: transposed, padded, signed, summed or split."""

from dataclasses import dataclass, replace
from math import prod

from tilewright.backends.cuda.codegen import cost
from tilewright.backends.cuda.codegen.factors import Factor, Factors
from tilewright.backends.cuda.codegen.program import NARROW_LIMIT, Arena, Argument, Launch, Size
from tilewright.backends.cuda.codegen.scheduler import card_settings
from tilewright.backends.cuda.codegen.thread_layout import BlockLayouts, block_layouts
from tilewright.backends.cuda.runtime.devices import HOPPER
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div, power_of_two, round_up

_WARPS = 8
_SPLIT_BLOCK = 8192  # Values that a transposing program's registers hold.


@dataclass(frozen=True)
class _Job:
    name: str
    given: Factor
    prepared: Factor
    split: bool
    lines: int
    depth: int
    chunks: int
    single_step: bool
    ragged: bool  # Some of the block lies past K.
    layouts: BlockLayouts


def prepare_launch(
    pairs: dict[str, tuple[Factor, Factor]], batch: tuple[int, ...], k: int, device: Device
) -> Launch:
    """One launch for all the pairs of a given factor and its prepared form."""
    arguments: dict[str, Argument] = {"K": Size.vectorisable(k)}
    jobs, programs, wide = [], 0, False
    # A transposing program runs longest, so those start first.
    for name, (given, prepared) in sorted(pairs.items(), key=lambda pair: pair[1][0].along_k):
        extents = [e if step else 1 for e, step in zip(batch, prepared.data.batch_strides, strict=True)]
        job = _job(name, given, prepared, prod(extents), k, device)
        blocks = ceil_div(given.lines, job.lines)
        unit = part_length(k, job.chunks) if job.split and job.chunks > 1 else job.depth
        chunk_k = round_up(ceil_div(prepared.padded_k, job.chunks), unit)
        arguments |= given.data.arguments(name) | prepared.arguments(f"{name}_ready")
        arguments |= {f"{name}_batch{axis}_extent": Size(extent) for axis, extent in enumerate(extents)}
        arguments |= {
            f"{name}_lines": Size(given.lines) if given.along_k else Size.vectorisable(given.lines),
            f"{name}_padded_k": Size.vectorisable(prepared.padded_k),
            f"{name}_chunk_k": Size.vectorisable(chunk_k),
            f"{name}_blocks": Size(blocks),
            f"{name}_first_program": Size(programs),
        }
        jobs.append(job)
        programs += blocks * job.chunks * prod(extents)
        wide |= max(given.reach(batch, k), prepared.reach(batch, k)) >= NARROW_LIMIT
    settings = {"jobs": jobs, "batch_axes": len(batch), **card_settings(device)}
    # Gluon's explicit layouts transpose in registers, where plain Triton goes through shared memory.
    gluon = HOPPER in device.features
    return Launch(
        "prepare", (programs, 1, 1), _WARPS, arguments, settings, wide=wide, gluon=gluon, most_registers=128
    )


def part_length(k: int, parts: int) -> int:
    """Of a split product's K. Being a power of two, it holds whole steps of this pass and of any loop."""
    return power_of_two(ceil_div(k, parts))


def _job(name: str, given: Factor, prepared: Factor, matrices: int, k: int, device: Device) -> _Job:
    split = prepared.dtype.size != given.dtype.size
    size = given.dtype.size
    chunks = prepared.fields // 2 if split else 1
    span = part_length(prepared.padded_k, chunks)
    if given.along_k:
        depth = min(span, 4096)
        lines = max(4096 // max(size, 2) * 2 // depth, 1)
    else:
        # Reads of whole 32-byte sectors at least, and wider where that still leaves enough programs.
        chunks = chunks if split else prepared.fields or ceil_div(prepared.padded_k, 512)
        plenty = given.lines * matrices * chunks * size // 64 >= device.units // 2
        lines = (64 if plenty else 32) // size
        if split and span >= _SPLIT_BLOCK // 8:
            # Lines that one step holds are read once. Longer ones are read twice, as widely as they may be.
            is_wide = span > _SPLIT_BLOCK // 8 and given.lines * matrices * chunks // 32 >= device.units // 3
            lines = 32 if is_wide else 8
        depth = (
            min(span, _SPLIT_BLOCK // lines)
            if split
            else min(part_length(span, chunks), 16384 // size // lines)
        )
    layouts = block_layouts(given, lines, depth, _WARPS, prepared.dtype.size)
    single_step, ragged = depth * chunks >= prepared.padded_k, k % (depth * chunks) > 0
    return _Job(name, given, prepared, split, lines, depth, chunks, single_step, ragged, layouts)


@dataclass(frozen=True)
class Preparation:
    """A product's factors after the pass, and what the pass has to do."""

    factors: Factors
    pairs: dict[str, tuple[Factor, Factor]]
    workspace_bytes: int

    @classmethod
    def of(cls, given: Factors, *, left: bool, right: bool, split: int = 0) -> "Preparation":
        workspace = Arena("workspace")
        chosen = {"a": given.left} if left else {}
        chosen |= {"b": given.right} if right else {}
        ready = {name: f.prepared(given.batch, given.k, workspace, split=split) for name, f in chosen.items()}
        factors = replace(given, left=ready.get("a", given.left), right=ready.get("b", given.right))
        return cls(factors, {name: (chosen[name], ready[name]) for name in chosen}, workspace.size)

    def workspace(self) -> Arena:
        return Arena("workspace", self.workspace_bytes)

    def estimate_us(self, device: Device) -> float:
        return cost.preparation_us(self.factors, [given for given, _ in self.pairs.values()], device)

    def launches(self, device: Device) -> list[Launch]:
        if not self.pairs:
            return []
        factors = self.factors
        return [prepare_launch(self.pairs, factors.batch, factors.k, device)]
