"""The highest rates that a device reaches when it does nothing else: the roofs of a roofline."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tilewright.kernel.backend import Backend
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import Probe
from tilewright.problem.dtypes import FLOAT8, FLOAT16, INT8, DType
from tilewright.problem.problem import Gemm, Problem
from tilewright.problem.signature import LOWER_PRECISIONS, Precision

Arithmetic = tuple[DType, Precision]

_ROUNDS = 3  # The best counts, since other work can only slow a probe.
_TIMES_THE_CACHE = 8
_MOST_BYTES = 1 << 30


@dataclass(frozen=True, slots=True)
class Peaks:
    memory_gbs: float | None = None  # None if too little memory was free to get past the cache.
    gflops: dict[str, float] = field(default_factory=dict)  # By `roof_name`.


def roof_name(dtype: str, precision: str) -> str:
    return precision if precision in LOWER_PRECISIONS else dtype


def arithmetic_of(problems: Iterable[Problem]) -> list[Arithmetic]:
    kinds: list[Arithmetic] = [
        (INT8, "full") if x.precision == "int8" else (x.a.dtype, "full" if x.is_invariant else x.precision)
        for x in problems
        if isinstance(x, Gemm)
    ]
    return list(dict.fromkeys(kinds))


def measure_peaks(backend: Backend, device: Device, kinds: Iterable[Arithmetic]) -> Peaks:
    timer, probes = backend.timer(device), backend.probes()

    def per_nanosecond(ways: Iterable[Probe]) -> float:
        return max(
            work / timer.time_trial([call], None).median_us / 1e3
            for call, work in ways
            for _ in range(_ROUNDS)
        )

    gflops = {
        roof_name(dtype.name, precision): per_nanosecond(
            probes.arithmetic(device, FLOAT16 if dtype in FLOAT8 else dtype, precision)
        )
        for dtype, precision in kinds
    }
    size = min(_TIMES_THE_CACHE * timer.cache_bytes, _MOST_BYTES)
    fits = 2 * size <= backend.free_bytes(device)
    return Peaks(per_nanosecond(probes.memory(device, size)) if fits else None, gflops)
