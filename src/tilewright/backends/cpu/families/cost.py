"""The cycles that a blocking should take. Only their order matters: it picks the default."""

from typing import NamedTuple

from tilewright.backends.cpu.families.base import crowding, sharing_cycles
from tilewright.backends.cpu.gemm.blocking import Cut, cut
from tilewright.backends.cpu.gemm.oriented import Oriented
from tilewright.backends.cpu.gemm.parameters import Blocking, Method
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div, round_up


class Level(NamedTuple):
    """Where the operands come from."""

    feed: float  # Bytes per cycle, for one core.
    exposed: (
        float  # The share of the time for traffic that arithmetic does not hide, unless it is prefetched.
    )


_LEVEL_2, _LEVEL_3, _MEMORY = Level(40, 0.1), Level(20, 0.25), Level(9, 0.5)
_MEMORY_FEED_OF_ALL_CORES = 70
_TASK_CYCLES = 200
_UNEVENNESS = 0.1  # The share of a task by which the last thread is late, for each step of crowding.
_TILE_CYCLES = 25
_SHARED_LINE_CYCLES = 10
_HANDING_OVER = 2.0  # Cycles for a vector of a slice's sums to change cores, for each core past two.
_SHORT_RUN_BYTES = 512  # A shorter run of memory takes as long as this one.
_STALL_CYCLES_PER_WORD = 0.4  # When a strip of X is first read, if nothing has prefetched it.
# To pack one vector of words.
_PACK_X = {"depth": 1.5, "across": 6.0, "strided": 30.0}
_PACK_Y = {"depth": 4.0, "across": 3.0, "strided": 30.0, "panels": 2.5}
# For a quantised Y, by whether X is rounded. The first is for one vector of packed words, and the other two
# for one vector of Y's bytes in a dot product: to take it apart, and to multiply it by each row.
_EXPANDING = {False: (6.0, 2.0, 0.6), True: (16.0, 0.6, 0.45)}
# What a matrix unit's step takes, beside a vector's.
_SHARE_OF_STEP: dict[str | None, float] = {"mmla": 0.6, "amx": 0.3}
_TURNING_FOR_AMX = 4  # Transposing X, beside the usual cost: its words have several elements, from far apart.


def estimate_cycles(view: Oriented, method: Method, config: Blocking, device: Device) -> float:
    blocks = cut(view, config)
    threads = min(config.threads, blocks.tasks)
    level = _level(view, blocks, threads, device)
    working = _tile_cycles(view, method, config, blocks, device)
    working += _copy_cycles(view, method, config, blocks, level)
    streaming = _streaming_cycles(view, method, config, blocks, level, device)
    exposed = level.exposed
    if config.prefetch:
        # Prefetching hides traffic behind arithmetic. With little arithmetic it only gets in the way.
        exposed, streaming = (
            0.1,
            streaming * (1 if method == "packed" or view.y.dtype.size < view.word_bytes else 1.1),
        )
    elif method == "packed" and level is not _LEVEL_2:
        working += blocks.strips * blocks.column_blocks * view.k / view.group * _STALL_CYCLES_PER_WORD
    cycles = max(working, streaming) + exposed * min(working, streaming)

    # The slowest thread decides. With several tasks each, the threads even out.
    rounds = ceil_div(blocks.tasks, threads)
    largest = _largest_share(view.m, config.tile_rows, blocks.strips, blocks.row_blocks)
    largest *= _largest_share(view.n, config.tile_columns, blocks.panels, blocks.column_blocks)
    waiting = 0 if threads == 1 else 0.06 + _UNEVENNESS * crowding(threads) + (largest - 1)
    per_task = view.batches * cycles / blocks.tasks + _TASK_CYCLES
    # Blocks side by side share a cache line of the output in every row.
    lines, sides = (view.m, blocks.column_blocks) if view.tiles_write else (view.n, blocks.row_blocks)
    if threads > 1 and sides > 1 and level is _LEVEL_2:
        per_task += lines * _SHARED_LINE_CYCLES * sides * view.batches / blocks.tasks
    return (rounds + waiting) * per_task + sharing_cycles(threads) * (1.5 if blocks.slices > 1 else 1)


def _largest_share(extent: int, tile: int, tiles: int, parts: int) -> float:
    """The largest block against the mean. The last block has the most tiles, and also the edge."""
    last = extent - (parts - 1) * tiles // parts * tile
    others = 0 if parts == 1 else (tiles // parts + (tiles % parts > 1)) * tile
    return max(last, others) * parts / extent


def _level(view: Oriented, blocks: Cut, threads: int, device: Device) -> Level:
    line, out = view.k * view.y.dtype.size, view.m * view.n * view.out.dtype.size
    # Threads side by side each hold X in their own cache, and those above each other each hold Y.
    sharers = ceil_div(threads, view.batches * blocks.slices)
    across = min(blocks.column_blocks, sharers)
    copies = view.m * across + view.n * ceil_div(sharers, across)
    if view.batches * (copies * line + out) < device.cache_bytes[1] * threads * 0.7:
        return _LEVEL_2
    if view.batches * ((view.m + view.n) * line + out) < device.cache_bytes[2] / 2:
        return _LEVEL_3
    return Level(min(_MEMORY.feed, _MEMORY_FEED_OF_ALL_CORES / threads), _MEMORY.exposed)


def _y_block_bytes(view: Oriented, method: Method, blocks: Cut) -> int:
    size = view.word_bytes // view.group if method == "packed" else view.y.dtype.size
    return min(blocks.columns, view.n) * blocks.depth * size


def _tile_cycles(view: Oriented, method: Method, config: Blocking, blocks: Cut, device: Device) -> float:
    """Two multiply-adds and two loads start in each cycle."""
    level_1, level_2 = device.cache_bytes[:2]
    isa, size, lanes, integer = view.math.isa, view.y.dtype.size, view.lanes, view.group > 1
    integer &= not view.math.in_pairs
    words, rows, widens = (
        ceil_div(view.k, view.group),
        view.m / blocks.strips,
        size * view.group < view.word_bytes,
    )
    fetched = 0.0  # Vectors in each step that come from beyond the level 1 cache.
    if method == "dot" and view.coding:
        _, apart, by_row = (x * view.coding.per_lane for x in _EXPANDING[view.rounds])
        is_far = rows * blocks.depth * (2 if view.rounds else 4) > level_1 * 0.7
        run = apart + rows * by_row * (1.5 if is_far and rows > 1 else 1)
        return (
            blocks.strips
            * view.n
            * (ceil_div(view.k, view.run) * run + blocks.depth_blocks * (20 + 4 * rows))
        )
    if method == "dot":
        width, steps = view.n / blocks.panels, ceil_div(words, lanes)
        loads = (rows + width) * 0.7 + widens * width * 0.4 + config.prefetch * width * 0.25
        leaving = rows * (width + 4) * 2
        x_size = view.word_bytes / view.group if config.pack_x else size
        if rows * blocks.depth * x_size > level_1 * 0.7:
            fetched = rows * x_size * view.group / view.word_bytes
    else:
        width, steps = ceil_div(view.n, lanes) / blocks.panels, words
        loads = (rows + width) * 0.5
        leaving = rows * width * (1.5 + integer) + config.prefetch * rows * (width + 1) * 1.1
        if ceil_div(view.n, lanes) % (config.tile_columns // lanes) == 1 and blocks.panels > 1:
            loads += rows / blocks.panels  # An edge tile of one vector loads more than it multiplies.
        if method == "direct" and not isa.matrix_unit:
            loads += width * ({"across": 0.4 * view.group, "panels": 0.4}.get(view.y_order, 30) + widens)
            loads += 20 * view.group * (view.n % lanes > 0 and not isa.masks(size)) / blocks.panels
        if not config.pack_x and view.x_order != "depth":
            loads += 1 if view.m * view.k * size < level_1 else 8
    # Widened integers take a multiply and an add, and a Y read in place is summed by one more row.
    multiplies = (
        (rows + (view.sums_y and method != "packed")) * width * (0.75 if integer and view.group == 2 else 0.5)
    )
    multiplies = max(multiplies, 3 if method == "dot" else 1)
    step = (max(multiplies, loads) + 0.1 * min(multiplies, loads)) * _SHARE_OF_STEP.get(isa.matrix_unit, 1)

    # Y is read again for each strip, from wherever a block of it fits.
    y_block = _y_block_bytes(view, method, blocks)
    if blocks.strips > 1 and y_block > level_1 * 0.7:
        in_place = method == "direct" and view.y_order == "across"  # Rows far apart crowd into few sets.
        fetched += width * (1 if y_block <= level_2 * 0.65 else 2.5) * (2.5 if in_place else 1)
    stream = fetched * isa.vector_bytes / _LEVEL_2.feed
    step = max(step, stream) + 0.03 * stream
    if not config.pack_x and view.x.row_stride * size % 4096 == 0 and min(config.tile_rows, view.m) > 8:
        step *= 1.1  # The rows of a strip all fall in one set of the level 1 cache.
    if method == "packed" and not integer and config.tile_rows * config.tile_columns < 10 * lanes:
        step *= 1.05  # Barely enough sums to cover the multiply-add's latency, so any late load stalls it.
    strip_bytes = config.tile_rows * blocks.depth * view.word_bytes / view.group
    if method == "packed" and blocks.panels > 1 and strip_bytes > level_1 / 2:
        step *= 1.02  # Y, streaming past, evicts the strip between one panel and the next.
    tiles = blocks.strips * blocks.panels
    return (
        tiles * (steps * step + blocks.depth_blocks * (leaving + _TILE_CYCLES)) * (1 + config.prefetch / 200)
    )


def _copy_cycles(view: Oriented, method: Method, config: Blocking, blocks: Cut, level: Level) -> float:
    """Packing and finishing, during which nothing is multiplied."""
    words, lanes, size, cycles = ceil_div(view.k, view.group), view.lanes, view.y.dtype.size, 0.0
    if config.pack_x:
        rows = max(view.m, lanes) if view.x_order == "across" else view.m
        copy = rows * ceil_div(words, lanes) * _PACK_X[view.x_order] + view.m * blocks.depth_blocks * 6
        if view.math.in_pairs:  # Each row's least exponent.
            copy += view.m * (ceil_div(words, lanes) + blocks.depth_blocks * 10)
        if view.x_order != "depth":
            copy *= _TURNING_FOR_AMX if view.math.isa.matrix_unit == "amx" else 1
            copy += view.m * view.k * size / level.feed / 2
        cycles += copy * blocks.column_blocks
    if method == "packed":
        copies: float = blocks.row_blocks
        if blocks.depth_blocks == blocks.slices:  # A thread packs a block once for all of its tasks.
            sharers = ceil_div(config.threads, view.batches * blocks.column_blocks * blocks.slices)
            copies = min(copies, sharers + 0.1)
        each = _PACK_Y[view.y_order] + 2 * (view.group > 1)
        copy = words * ceil_div(view.n, lanes) * max(each, _EXPANDING[view.rounds][0] if view.coding else 0)
        reading = view.n * view.k * size / level.feed * 1.3
        if view.y_order == "across" and view.math.is_integer and blocks.panels > 1:
            # A vector of bytes fills several of words, even past a panel's edge. And their rows are short.
            vectors = config.tile_columns // lanes
            copy *= round_up(vectors, view.group) / vectors
            reading *= max(1, _SHORT_RUN_BYTES / blocks.columns) if blocks.column_blocks > 1 else 1
        cycles += copies * max(copy, reading)
    if not view.tiles_write or blocks.slices > 1:
        cycles += view.m * ceil_div(view.n, lanes) * (4 + 2 * blocks.slices)
        cycles += view.m * view.n * view.out.dtype.size / level.feed
    if blocks.slices > 1 and config.threads > 2:
        cycles += view.m * ceil_div(view.n, lanes) * blocks.slices * _HANDING_OVER * (config.threads - 2)
    return cycles


def _streaming_cycles(
    view: Oriented, method: Method, config: Blocking, blocks: Cut, level: Level, device: Device
) -> float:
    """The traffic that runs alongside the tiles."""
    size, outputs = view.y.dtype.size, view.m * view.n
    x_bytes = view.m * view.k * size
    x_stays = x_bytes < device.cache_bytes[1] / 4
    cycles = x_bytes * blocks.column_blocks / (_LEVEL_2 if x_stays else level).feed
    cycles += outputs * view.out.dtype.size / level.feed * (1 + 500 / (blocks.columns * view.word_bytes))
    sums = blocks.rows * blocks.columns * view.word_bytes + _y_block_bytes(view, method, blocks)
    sum_feed = 4 * _LEVEL_2.feed if sums < device.cache_bytes[1] * 0.8 else _LEVEL_3.feed
    cycles += outputs * view.word_bytes * (blocks.depth_blocks - 1) / sum_feed
    if method != "packed":
        # Memory is fast only in long runs.
        if method == "dot" or view.y_order == "panels" or blocks.panels == 1:
            run = blocks.depth * size * (view.lanes if view.y_order == "panels" else 1)
        else:
            run = size * (min(blocks.columns, view.n) if blocks.depth <= 32 else config.tile_columns)
        slowness = 1 + (100 if level is _LEVEL_2 else 600) * (1 + crowding(config.threads) / 2) / run
        if view.coding:  # Its columns follow one another, unless K is cut.
            slowness = view.coding.bits / 8 * (slowness if blocks.depth_blocks > 1 else 1)
        elif method == "dot" and level is _LEVEL_3:
            slowness += abs(config.tile_columns - 4) / 100  # Memory wants more streams than this level.
        cycles += view.n * view.k * size * blocks.row_blocks / level.feed * slowness
    return cycles
