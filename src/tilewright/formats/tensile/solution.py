"""From solution parameters to the settings of a register-tiled kernel, and back.

A column-major product runs as its row-major transpose, so Tensile's M is the kernel's n, and its A the
kernel's b. Parameters fall into aspects that do not affect each other, so a space can be counted by parts.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import gcd, lcm
from typing import Any

from tilewright.formats.fields import shown
from tilewright.formats.spelling import hint
from tilewright.formats.tensile.elements import FLOAT8_ELEMENTS, PAIRS
from tilewright.formats.tensile.problem_type import ProblemType
from tilewright.formats.tensile.values import as_whole, as_wholes
from tilewright.problem.case import Settings
from tilewright.problem.errors import InputError

Parameters = Mapping[str, Any]

MULTIPLES = ("AssertFree0ElementMultiple", "AssertFree1ElementMultiple", "AssertSummationElementMultiple")
LIST_LENGTHS = {"ThreadTile": (2,), "WorkGroup": (3,), "MatrixInstruction": (0, 4, 9)}
DEFAULTS: Parameters = {
    **{"ThreadTile": (4, 4), "WorkGroup": (16, 16, 1), "MatrixInstruction": (), "DepthU": -1},
    **{"VectorWidth": -1, "GlobalReadVectorWidth": -1, "FractionalLoad": 0, "LdsPadA": -1, "LdsPadB": -1},
    **{"WorkGroupMapping": 8, "PrefetchGlobalRead": 1, "1LDSBuffer": 0, "PrefetchLocalRead": 1},
    **{"EdgeType": "Branch", "GlobalSplitU": 1, "StreamK": 0, **dict.fromkeys(MULTIPLES, 1)},
}

_EDGES = {"Branch": "branch", "ShiftPtr": "shift", "None": "none"}
_WIDTHS = (1, 2, 4, 8, 16)
_IN_16_BYTES = {"s": 4, "d": 2, "h": 8, "b": 8, "i8": 16, "4xi8": 4, "c": 2, "z": 1}
_IN_16_BYTES |= dict.fromkeys((*FLOAT8_ELEMENTS, *PAIRS), 16)
_MOST_THREADS = 1024
_LONGEST_SIDE = 4096


@dataclass(frozen=True, slots=True)
class Aspect:
    keys: tuple[str, ...]
    resolve: Callable[[Parameters, ProblemType], Settings | str]  # A text is the reason for a rejection.


def read_parameter(key: str, value: object) -> object:
    if key in LIST_LENGTHS:
        return as_wholes(value, *LIST_LENGTHS[key])
    if key != "EdgeType":
        return as_whole(value)
    edge = next((name for name in _EDGES if name.lower() == str(value).lower()), None)
    if edge is None:
        raise InputError(f"unknown value {shown(value)}{hint(str(value), _EDGES)}")
    return edge


def spelled(settings: Mapping[str, Any], problem: ProblemType) -> dict[str, object]:
    """The solution parameters of a register-tiled kernel."""
    unit, pads = _unit(problem), {"LdsPadA": settings["pad_b"], "LdsPadB": settings["pad_a"]}
    single_buffer = {"1LDSBuffer": 1} if settings["prefetch_global"] and not settings["double_buffer"] else {}
    return {
        "ThreadTile": [settings["thread_n"], settings["thread_m"]],
        "WorkGroup": [settings["group_n"], settings["group_m"], settings["group_k"]],
        "DepthU": settings["depth"] * unit,
        "WorkGroupMapping": -settings["order"] or 1,
        "VectorWidth": gcd(settings["vector_width"], settings["thread_n"]),
        "GlobalReadVectorWidth": settings["read_width"] * unit,
        **pads,
        "PrefetchGlobalRead": int(settings["prefetch_global"]),
        **single_buffer,
        "PrefetchLocalRead": int(settings["prefetch_local"]),
        "EdgeType": next(name for name, edge in _EDGES.items() if edge == settings["edge"]),
        "GlobalSplitU": settings["split_k"],
    }


def _unit(problem: ProblemType) -> int:
    """The file's elements in one register."""
    return 4 if problem.data == "i8" else 1


def _tile(given: Parameters, problem: ProblemType) -> Settings | str:
    instruction, unit = given["MatrixInstruction"], _unit(problem)
    shape = _shape(given["ThreadTile"], given["WorkGroup"], instruction)
    if isinstance(shape, str):
        return shape
    tile0, tile1, group0, group1, slices = shape

    width, read = given["VectorWidth"], given["GlobalReadVectorWidth"]
    if width < 1 or instruction:
        width = gcd(width if width > 0 else _IN_16_BYTES[problem.data], tile0, tile1)
    read = width if read < 1 else read
    if width not in _WIDTHS or read not in _WIDTHS:
        return "VectorWidth or GlobalReadVectorWidth is not 1, 2, 4, 8 or 16"
    if tile0 % width or tile1 % width:
        return "VectorWidth does not divide ThreadTile"

    # An instruction's threads are chosen here, so the file cannot answer for how loads fall on them.
    sides = () if given["FractionalLoad"] or instruction else (tile0 * group0, tile1 * group1)
    threads, depth = group0 * group1 * slices, given["DepthU"]
    if depth < 1:
        depth = _chosen_depth(sides, threads, read, lcm(8, slices) * unit)
    if depth % unit:
        return "DepthU is not a multiple of 4, as packed int8 products need"
    if depth // unit % slices:
        return "DepthU cannot be shared out by WorkGroup's split of K"
    if not _loads_divide(sides, threads, read, depth):
        return "a tile's loads do not divide evenly among its threads, and FractionalLoad is off"

    pad_a, pad_b = given["LdsPadA"], given["LdsPadB"]
    pad_a = width * problem.transpose_a if pad_a < 0 else pad_a + -pad_a % min(width, 4)
    pad_b = width * (not problem.transpose_b) if pad_b < 0 else pad_b + -pad_b % min(width, 4)
    if gcd(4, tile0) == width and pad_b % gcd(4, tile1) == 0:
        width = 4  # The same contiguous outputs, and along N whole vectors of workgroup memory.
    return (
        *(("thread_n", tile0), ("thread_m", tile1), ("group_n", group0), ("group_m", group1)),
        *(("group_k", slices), ("depth", depth // unit), ("vector_width", width)),
        *(("read_width", max(read // unit, 1)), ("pad_b", pad_a), ("pad_a", pad_b)),
    )


@lru_cache(maxsize=4096)
def _shape(
    tile: tuple[int, ...], group: tuple[int, ...], instruction: tuple[int, ...]
) -> tuple[int, ...] | str:
    """A thread's tile, then the workgroup's threads."""
    if min(*tile, *group, *instruction) < 1:
        return "ThreadTile, WorkGroup or MatrixInstruction holds a number below 1"
    if instruction:
        macro = _macro_tile(tile, group, instruction)
        if not 0 < min(macro) <= max(macro) <= _LONGEST_SIDE:
            return "MatrixInstruction gives no macro tile with this WorkGroup and ThreadTile"
        group = (*_threads_for(macro, group[2]), group[2])
        tile = (macro[0] // group[0], macro[1] // group[1])
    if group[0] * group[1] * group[2] > _MOST_THREADS:
        return f"WorkGroup has more than {_MOST_THREADS} threads"
    return (*tile, *group)


def _macro_tile(
    tile: tuple[int, ...], group: tuple[int, ...], instruction: tuple[int, ...]
) -> tuple[int, int]:
    m, n, _, blocks, *rest = instruction
    if not rest:
        along_m, waves = max(group[0] // m, 1), group[0] * group[1] // 64
        blocks_m = min(along_m, blocks)
        waves_m = max(min(along_m // blocks_m, waves), 1)
        rest = [blocks_m, tile[0], tile[1] // n, waves_m, waves // waves_m]
    blocks_m, tiles_m, tiles_n, waves_m, waves_n = rest
    return m * blocks_m * tiles_m * waves_m, n * (blocks // blocks_m) * tiles_n * waves_n


@lru_cache(maxsize=4096)
def _threads_for(macro: tuple[int, int], slices: int) -> tuple[int, int]:
    """Up to 256, in the arrangement that reads the least for each product."""
    most = max(min(max(macro[0] * macro[1] // 16, 64), 256 // slices), 1)
    along_m, along_n = ([count for count in range(1, 65) if side % count == 0] for side in macro)
    pairs = ((x, y) for x in along_m for y in along_n if x * y <= most)
    return min(pairs, key=lambda pair: (macro[0] // pair[0] + macro[1] // pair[1], -pair[0]))


@lru_cache(maxsize=4096)
def _chosen_depth(sides: tuple[int, ...], threads: int, read: int, least: int) -> int:
    depths = range(least, 17 * least, least)
    return next((depth for depth in depths if _loads_divide(sides, threads, read, depth)), least)


def _loads_divide(sides: tuple[int, ...], threads: int, read: int, depth: int) -> bool:
    """Each thread loads whole vectors, or an even share of one."""
    for side in sides:
        each, left = divmod(side * depth, threads)
        if left or (each % read and read % each):
            return False
    return True


def _order(given: Parameters, _: ProblemType) -> Settings:
    band = given["WorkGroupMapping"]
    return (("order", 0 if band == 1 else -band),)


def _global_prefetch(given: Parameters, _: ProblemType) -> Settings:
    prefetch = given["PrefetchGlobalRead"] > 0
    return ("prefetch_global", prefetch), ("double_buffer", prefetch and given["1LDSBuffer"] < 1)


def _split(given: Parameters, _: ProblemType) -> Settings | str:
    """Stream-K takes the place of a split, and -1 leaves it open. Here a tile then has one workgroup."""
    split = 1 if given["StreamK"] > 0 or given["GlobalSplitU"] == -1 else given["GlobalSplitU"]
    return (("split_k", split),) if split > 0 else "GlobalSplitU is below 1"


def _multiples(given: Parameters, _: ProblemType) -> Settings | str:
    """These choose the sizes that a kernel is used for, and leave the kernel as it is."""
    return () if all(given[key] > 0 for key in MULTIPLES) else "an asserted multiple is below 1"


_TILE_KEYS = (
    *("ThreadTile", "WorkGroup", "MatrixInstruction", "DepthU", "VectorWidth", "GlobalReadVectorWidth"),
    *("FractionalLoad", "LdsPadA", "LdsPadB"),
)
ASPECTS = (
    Aspect(_TILE_KEYS, _tile),
    Aspect(("WorkGroupMapping",), _order),
    Aspect(("PrefetchGlobalRead", "1LDSBuffer"), _global_prefetch),
    Aspect(("PrefetchLocalRead",), lambda given, _: (("prefetch_local", given["PrefetchLocalRead"] > 0),)),
    Aspect(("EdgeType",), lambda given, _: (("edge", _EDGES[given["EdgeType"]]),)),
    Aspect(("GlobalSplitU", "StreamK"), _split),
    Aspect(MULTIPLES, _multiples),
)
