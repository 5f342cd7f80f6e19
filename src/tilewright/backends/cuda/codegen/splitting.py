"""Splitting K among programs: their partial sums, and the launch that adds them."""

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.backends.cuda.codegen.factors import Factors
from tilewright.backends.cuda.codegen.line_values import addend_values
from tilewright.backends.cuda.codegen.preparation import Preparation
from tilewright.backends.cuda.codegen.program import (
    NARROW_LIMIT,
    Arena,
    Argument,
    Launch,
    Pointer,
    Program,
    Size,
)
from tilewright.backends.cuda.codegen.scheduler import schedule, tile_settings
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div, power_of_two, round_up


@dataclass(frozen=True, slots=True)
class Split:
    parts: int
    part_k: int
    partials: Pointer  # Dense [batch, part, row, column].
    columns: int
    wide: bool

    def arguments(self) -> dict[str, Argument]:
        sizes = {"parts": Size(self.parts), "part_k": Size.vectorisable(self.part_k)}
        return {"partials": self.partials, "N": Size.vectorisable(self.columns), **sizes}


def why_unsplittable(k: int, parts: int, step: int) -> str | None:
    if parts > 1 and (parts - 1) * round_up(ceil_div(k, parts), step) >= k:
        return f"K={k} leaves one of {parts} parts empty, at {step} per step"
    return None


def split_counts(programs: int, k: int, step: int, wanted: int) -> list[int]:
    """Numbers of parts that bring the programs near to `wanted`, and to half of it."""
    steps = ceil_div(k, step)
    counts = {min(total // programs, steps) for total in (wanted // 2, wanted)}
    return sorted({ceil_div(steps, ceil_div(steps, count)) for count in counts if count > 1})


def split_k(factors: Factors, parts: int, step: int, workspace: Arena) -> Split:
    elements = parts * factors.batches * factors.left.lines * factors.right.lines
    partials = workspace.take(factors.sum_type, elements)
    part_k = round_up(ceil_div(factors.k, parts), step)
    return Split(parts, part_k, partials, factors.right.lines, elements >= NARROW_LIMIT)


def reduce_launch(factors: Factors, split: Split, device: Device) -> Launch:
    columns = min(max(power_of_two(factors.right.lines), 16), 512)
    rows = 512 // columns
    scheduler = schedule(factors, rows, columns, device)
    settings = tile_settings(factors, scheduler, rows, columns, device) | {
        "line_values": addend_values(factors),
        "unroll": 4 if split.parts <= 4 else 8 if split.parts <= 8 else 16,
    }
    arguments = factors.arguments() | scheduler.arguments() | split.arguments()
    return Launch("reduce", scheduler.grid, 4, arguments, settings, wide=factors.wide or split.wide)


def split_program(
    factors: Factors,
    parts: int,
    step: int,
    device: Device,
    loop: Callable[[Split | None], Launch],
    preparation: Preparation | None = None,
) -> Program:
    """A main loop and, if K has several parts, their reduction."""
    workspace = preparation.workspace() if preparation else Arena("workspace")
    split = split_k(factors, parts, step, workspace) if parts > 1 else None
    launches = [loop(split), *([reduce_launch(factors, split, device)] if split else [])]
    return Program.chain(
        [*(preparation.launches(device) if preparation else ()), *launches], workspace, device
    )
