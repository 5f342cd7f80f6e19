"""The tunables of Hugging Face's WebGPU kernels, as configs of our families.

A group of keys describes one family. Groups add to a space, and never multiply it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product as every
from typing import Any

from tilewright.backends.webgpu.codegen.trilu import Sweep
from tilewright.backends.webgpu.families.few_rows import Gemv
from tilewright.backends.webgpu.families.matrix import SubgroupMatrix
from tilewright.backends.webgpu.families.tiled import (
    PackedDot,
    Square,
    SquareTile,
    Tiled,
    WordTile,
    tiling_of_macro_tile,
)
from tilewright.backends.webgpu.families.trilu import TURNS, TriluFlat, TriluStrided
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.family import Family
from tilewright.kernel.space import InputSpace
from tilewright.problem.case import Case
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.problem import Gemm, Problem, Trilu

_MOST_SETTINGS = 4096  # Of one group.

_MATRIX_TILES = {
    **dict.fromkeys((0, 1), (32, 64, 32)),
    2: (64, 64, 32),
    3: (32, 128, 32),
    4: (32, 64, 64),
    5: (64, 64, 64),
    6: (32, 96, 32),
    7: (64, 48, 32),
    **dict.fromkeys((10, 13), (96, 64, 32)),
}

_ANY_INTEGERS = {"TILE_M": 8, "TILE_N": 64, "KT_WORDS": 32}
_LARGE = {"DP4A_LARGE_TILE_M": 32, "DP4A_LARGE_TILE_N": 128, "DP4A_LARGE_K_TILE_WORDS": 16}
_SHORT_K = {"DP4A_SHORT_K_TILE_M": 32, "DP4A_SHORT_K_TILE_N": 128, "DP4A_SHORT_K_TILE_WORDS": 32}
_MEDIUM_K = {"DP4A_MEDIUM_K_TILE_M": 32, "DP4A_MEDIUM_K_TILE_N": 64, "DP4A_MEDIUM_K_TILE_WORDS": 32}


@dataclass(frozen=True)
class _Group:
    family: Family[Any, Any]
    defaults: Mapping[str, int]
    configs: Callable[..., list[Any]]  # For one value of each key: every config that obeys them.
    note: str | None = None


def used_by(case: Case, device: Device) -> set[str]:
    groups = _groups(case.problem, case.tunables, device) if case.tunables else ()
    return {key for group in groups for key in group.defaults if key in case.tunables}


def input_space(case: Case, device: Device) -> InputSpace:
    problem, given = case.problem, case.tunables
    swept: list[Candidate] = []
    defaults: list[Candidate] = []
    pinned: list[Candidate] = []
    notes: list[str] = []
    groups = list(_groups(problem, given, device)) if used_by(case, device) else []
    # A pin rules out the families that have none.
    for group in [group for group in groups if case.pins & group.defaults.keys()] or groups:
        pins = case.pins & group.defaults.keys()
        usual = [given[key][0] if key in pins else value for key, value in group.defaults.items()]
        defaults += _obeying(group, tuple(usual), problem, device)[0][:1]
        if not given.keys() & group.defaults.keys():
            continue
        settings = list(_settings(group, given))
        outcomes = [_obeying(group, values, problem, device) for values in settings]
        refusals = [
            f"{_spelled(group, v)}: {why}" for v, (_, why) in zip(settings, outcomes, strict=True) if why
        ]
        if pins and len(refusals) == len(settings):
            raise UnsupportedError(f"the pinned {refusals[0]}")
        if refusals:
            more = f" (and {len(refusals) - 1} more)" if len(refusals) > 1 else ""
            notes.append(f"left out of the input's space: {refusals[0]}{more}")
        swept += [candidates[0] for candidates, _ in outcomes if candidates]
        pinned += [candidate for candidates, _ in outcomes for candidate in candidates if pins]
        notes += [group.note] if group.note else []
    defaults = [candidate for candidate in defaults if not pinned or candidate in pinned]
    return InputSpace(_distinct(swept), _distinct(defaults), _distinct(pinned), tuple(notes))


def _groups(problem: Problem, given: Mapping[str, object], device: Device) -> Iterator[_Group]:
    if isinstance(problem, Trilu):
        family = TriluFlat() if TriluFlat().applies(problem, device) else TriluStrided()
        yield _Group(family, {"WORKGROUP_SIZE": 256}, lambda threads: [Sweep(threads, n) for n in TURNS])
    elif problem.is_integer:
        # A file may size the kernel by the keys of the problem's own class, or by the general ones.
        own = _integer_class(problem)
        for keys in [keys for keys in (own, _ANY_INTEGERS) if keys.keys() & given.keys()] or [own]:
            yield _Group(PackedDot(), keys, lambda *sizes: [WordTile(*sizes)])
    else:
        yield from _float_groups(problem, device)


def _float_groups(problem: Gemm, device: Device) -> Iterator[_Group]:
    """The faster families come first, since the first pinned kernel is the default."""
    gemv, matrix = Gemv(), SubgroupMatrix()
    if gemv.applies(problem, device):
        yield _Group(
            gemv, {"GEMV_WORKGROUP": 64}, lambda n: list(gemv.configs_with(problem, n, device)) if n else []
        )
    tensor_cores = matrix.applies(problem, device)

    def configs(number: int) -> list[Any]:
        if (tile := _MATRIX_TILES.get(number)) is None:
            return []
        return [
            matrix.tiling_of_macro_tile(problem, tile, device)
            if tensor_cores
            else tiling_of_macro_tile(*tile)
        ]

    note = "without subgroup matrices, sgmatConfig sets the macro tile of the register-tiled family"
    yield _Group(
        matrix if tensor_cores else Tiled(), {"sgmatConfig": 0}, configs, None if tensor_cores else note
    )
    yield _Group(Square(), {"TILE": 8}, lambda tile: [SquareTile(tile)])


def _integer_class(problem: Gemm) -> Mapping[str, int]:
    if problem.m >= 256 and min(problem.n, problem.k) >= 1024:
        return _LARGE
    return _SHORT_K if problem.k <= 256 else _MEDIUM_K if problem.k <= 512 else _ANY_INTEGERS


def _settings(group: _Group, given: Mapping[str, tuple[object, ...]]) -> Iterator[tuple[object, ...]]:
    for count, values in enumerate(
        every(*(given.get(key, (usual,)) for key, usual in group.defaults.items()))
    ):
        if count == _MOST_SETTINGS:
            raise UnsupportedError(f"{', '.join(group.defaults)} have more than {_MOST_SETTINGS} settings")
        yield values


def _obeying(
    group: _Group, values: tuple[object, ...], problem: Problem, device: Device
) -> tuple[list[Candidate], str | None]:
    """The legal candidates with these values, the most promising first; or the reason that there is none."""
    if not all(type(value) is int and value >= 0 for value in values):
        return [], "a tunable is a whole number, and not negative"
    family, configs = group.family, group.configs(*values)
    reasons = [family.why_illegal(problem, config, device) for config in configs]
    legal = [config for config, reason in zip(configs, reasons, strict=True) if reason is None]
    legal.sort(key=lambda config: family.estimate_us(problem, config, device))
    candidates = [Candidate.of(family.name, vars(config)) for config in legal]
    return candidates, None if legal else next(iter(reasons), "no kernel has this value")


def _distinct(candidates: list[Candidate]) -> tuple[Candidate, ...]:
    return tuple(dict.fromkeys(candidates))


def _spelled(group: _Group, values: tuple[object, ...]) -> str:
    return ", ".join(f"{key}={value}" for key, value in zip(group.defaults, values, strict=True))
