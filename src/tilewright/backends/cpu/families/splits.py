"""Cutting a product into tasks for its threads."""

from math import gcd

from tilewright.backends.cpu.families.base import crowding
from tilewright.backends.cpu.gemm.blocking import BAND_ROWS
from tilewright.backends.cpu.gemm.oriented import Oriented
from tilewright.kernel.sizes import ceil_div, round_up

# The most memory that any one buffer takes, whatever the problem's size.
BUFFER_LIMIT = 4 << 20
# For two threads. More get smaller tasks.
_STEPS_PER_TASK, _TASKS_PER_THREAD, _ROWS_PER_TASK = 40_000, 8, 32
_FEWEST_REPACKING_ROWS = 64

Shape = tuple[int, int]


def splits(
    view: Oriented, tile: Shape, depth: int, widest: int, threads: int, packs: bool
) -> set[tuple[int, int, int]]:
    """Block rows, block columns and slices that give every thread the same number of tasks."""
    strips, panels = ceil_div(view.m, tile[0]), ceil_div(view.n, tile[1])
    fewest_across = ceil_div(panels, max(widest // tile[1], 1))
    tallest = view.m
    if view.k > depth:
        tallest = BUFFER_LIMIT // 2 // (max(ceil_div(panels, fewest_across) * tile[1], 64) * view.word_bytes)
    fewest_down = ceil_div(strips, ceil_div(tallest, tile[0]))

    def split(down: int, across: int, slices: int = 1) -> tuple[int, int, int]:
        return ceil_div(strips, down) * tile[0], ceil_div(panels, across) * tile[1], slices

    def evened(down: int, across: int) -> set[tuple[int, int, int]]:
        """Smaller tasks let a fast thread relieve a slow one, and more threads differ more."""
        tasks, crowd = view.batches * down * across, 1 + crowding(threads)
        fit = vector_steps(view) * (3 + crowd) / 4 / _STEPS_PER_TASK
        finer = max(1, int(min(_TASKS_PER_THREAD * crowd * threads, fit) / tasks))
        if threads == 1:
            return {split(down, across)}
        if not packs and strips == 1:
            return {split(down, across * (1 if view.y_order == "across" else finer))}
        if view.k <= depth and (packs or threads > 2):  # One block of Y serves task after task.
            rows = BAND_ROWS if view.x_order == "across" and threads > 2 else int(_ROWS_PER_TASK / crowd)
            return {split(down * max(1, min(finer, view.m // down // rows)), across)}
        # Here each task packs its own Y, so the estimate has to choose.
        parts = [x for x in (2, 4, 8) if x <= min(finer, threads // 2)]
        tall = {split(down * x, across) for x in parts if view.m // (down * x) >= _FEWEST_REPACKING_ROWS}
        narrow = {split(down, across * x) for x in parts[:2] if across * x <= panels}
        return {split(down, across), *tall, *narrow}

    wanted = threads // gcd(threads, view.batches) if view.batches < 4 * threads else 1
    wanted = threads if view.gemm.is_grouped else wanted  # One group may have nearly all the rows.
    if wanted == 1:
        return evened(fewest_down, fewest_across)
    found = set()
    # Threads along the rows: none, a square's side, or all.
    side = max(part for part in range(1, int(wanted**0.5) + 1) if wanted % part == 0)
    for down in {1, side, wanted // side, wanted}:
        across = wanted // down
        if down <= strips and across <= panels:
            found |= evened(round_up(fewest_down, down), round_up(fewest_across, across))
    if not found:
        found.add(split(max(fewest_down, ceil_div(wanted, panels)), panels))
    output_bytes = view.batches * view.m * max(view.n, view.lanes) * view.word_bytes
    most_slices = min(view.k // 256, BUFFER_LIMIT // output_bytes)
    if (slices := min(wanted // (fewest_down * fewest_across), most_slices)) > 1:
        found.add(split(fewest_down, max(fewest_across, wanted // (fewest_down * slices)), slices))
    return found


def vector_steps(view: Oriented) -> float:
    """The work in vector multiply-adds. A vector from memory costs about as much as eight of them."""
    elements = view.m * view.k + view.k * view.n + view.m * view.n
    return view.batches * (view.m * view.n * view.k + 8 * elements) / (view.lanes * view.group)
