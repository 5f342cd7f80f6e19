"""The cycles that a blocking should take. Only their order matters: it picks the default."""

from tilewright.backends.cpu.family import sharing_cycles
from tilewright.backends.cpu.product.oriented import Oriented
from tilewright.backends.cpu.product.planning import Blocking, Method, ceiling, cut
from tilewright.kernel.device import Device

# Bytes per cycle that one core gets from level 2, level 3 and memory.
_LEVEL_2, _LEVEL_3, _MEMORY = 40.0, 20.0, 9.0
_TASK_CYCLES = 250
_TILE_CYCLES = 25
# To pack one vector of words.
_PACK_X = {"depth": 1.2, "across": 6.0, "strided": 30.0}
_PACK_Y = {"depth": 3.0, "across": 2.0, "strided": 30.0, "panels": 1.5}


def estimate_cycles(view: Oriented, method: Method, config: Blocking, device: Device) -> float:
    blocks = cut(view, config)
    level_1, level_2, level_3 = device.cache_bytes[:3]
    form, lanes, word = view.math.form, view.lanes, view.word_bytes
    m, n, size, threads = view.m, view.n, view.y.dtype.size, min(config.threads, blocks.tasks)
    words, rows = ceiling(view.k, view.group), m / blocks.strips
    x_bytes, y_bytes, out_bytes = m * view.k * size, n * view.k * size, m * n * view.out.dtype.size
    footprint = view.batches * (x_bytes + y_bytes + out_bytes)
    feed = _LEVEL_2 if footprint < level_2 * threads * 0.7 else _LEVEL_3 if footprint < level_3 else _MEMORY
    # Widened integers take a multiply and an add.
    multiply = 0.75 if view.group == 2 else 0.5
    sums_y = method != "packed" and view.math.is_integer
    widens = size * view.group < word

    if method == "dot":
        width, steps = n / blocks.panels, ceiling(words, lanes)
        loads = (rows + width) * 0.6 + widens * (width + rows * (not config.pack_x)) * 0.4
        leaving = rows * (width + 4) * 2
    else:
        width, steps = ceiling(n, lanes) / blocks.panels, words
        loads = (rows + width) * 0.5
        leaving = rows * width * (2.5 if view.math.is_integer else 1.5)
        if method == "direct":
            loads += width * {"across": 0.4 * view.group, "panels": 0.2, "strided": 30}.get(view.y_order, 0)
            loads += 20 * view.group * (n % lanes > 0 and not form.masks(size)) / blocks.panels
        if not config.pack_x and view.x_order != "depth":
            loads += 1 if x_bytes < level_1 else 8
    multiplies = max((rows + sums_y) * width * multiply, 4 if method == "dot" else 1)
    step = max(multiplies, loads) + 0.1 * min(multiplies, loads)

    # Y is read again for each strip, from wherever a block of it fits.
    y_block = min(blocks.columns, n) * blocks.depth * (word // view.group if method == "packed" else size)
    if blocks.strips > 1 and y_block > level_1 * 0.7:
        source = _LEVEL_2 if y_block <= level_2 * 0.65 else _LEVEL_3 * 0.8
        if method == "direct" and view.y_order == "across":
            source *= 0.4  # Rows far apart crowd into few sets, and defeat the hardware's prefetcher.
        stream = width * form.vector_bytes / source
        step = max(step, stream) + 0.03 * stream
    tiles = blocks.strips * blocks.panels
    cycles = tiles * (steps * step + blocks.depth_blocks * (leaving + _TILE_CYCLES))

    x_traffic = x_bytes * blocks.column_blocks
    sum_traffic = m * n * word * (blocks.depth_blocks - 1)
    sums_stay = blocks.rows * blocks.columns * word + y_block < level_2 * 0.8
    streamed = (x_traffic + out_bytes) / feed + sum_traffic / (4 * _LEVEL_2 if sums_stay else _LEVEL_3)
    if config.pack_x:
        cycles += m * ceiling(words, lanes) * blocks.column_blocks * _PACK_X[view.x_order]
        cycles += m * blocks.depth_blocks * blocks.column_blocks * 6
        if view.x_order != "depth":
            cycles += x_traffic / feed
    elif view.x.row_stride * size % 4096 == 0 and config.tile_rows > 8:
        cycles *= 1.15  # The rows of a strip all fall in one set of the level 1 cache.
    if method == "packed":
        copies = blocks.row_blocks if blocks.depth_blocks > 1 else min(blocks.row_blocks, threads)
        cycles += copies * max(words * ceiling(n, lanes) * _PACK_Y[view.y_order], y_bytes / feed * 1.3)
    else:
        # Memory is fast only in long runs.
        if method == "dot" or view.y_order == "panels":
            run = blocks.depth * size
        else:
            run = size * (min(blocks.columns, n) if blocks.depth <= 32 else config.tile_columns)
        whole_rows = view.y_order == "across" and blocks.panels == 1
        streamed += y_bytes * blocks.row_blocks / feed * (1 + (0 if whole_rows else 600 / run))
    if not view.tiles_write or blocks.slices > 1:
        cycles += m * ceiling(n, lanes) * (5 + 2 * blocks.slices) + out_bytes / feed
    exposed = 0.15 if config.prefetch or feed == _LEVEL_2 else 0.4
    cycles = max(cycles, streamed) + exposed * min(cycles, streamed)
    cycles *= 1.005 if config.prefetch else 1

    per_task = view.batches * cycles / blocks.tasks + _TASK_CYCLES
    largest = blocks.rows * blocks.row_blocks * blocks.columns * blocks.column_blocks
    evenness = largest / (blocks.strips * config.tile_rows * blocks.panels * config.tile_columns)
    rounds = ceiling(blocks.tasks, threads)
    # Threads never run equally fast, and the last task decides: with several each, they even out.
    waiting = 0 if threads == 1 else 0.04 + (evenness - 1)
    return (rounds + waiting) * per_task + sharing_cycles(threads) * (1 + (blocks.slices > 1))
