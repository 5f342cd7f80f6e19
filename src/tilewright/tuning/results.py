"""The typed results of `check`, `tune` and `bench`. Field names match the JSON."""

from dataclasses import dataclass, field
from typing import Literal

from tilewright.formats.loaded import Refused
from tilewright.kernel.candidate import Setting
from tilewright.kernel.device import Device
from tilewright.measure.peaks import Peaks
from tilewright.problem.case import Case
from tilewright.problem.problem import Gemm

Status = Literal["ok", "wrong", "failed", "unsupported", "skipped"]


@dataclass(frozen=True, slots=True)
class MetricResult:
    """A metric of the input file: GFLOP/s for `gflops`, GB/s for `bandwidth`."""

    type: str
    value: float


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseResult:
    name: str
    op: str
    dtype: str
    batch: int
    m: int
    n: int
    k: int
    flops: int
    bytes: int
    precision: str = "full"
    packed: bool = False
    weights: str | None = None  # The type of a quantised B, such as int4.
    block_size: int | None = None
    groups: int | None = None  # Of a grouped product, whose `m` counts the rows of them all.
    column_major: bool = False  # The kernel computes the transpose, so its `config` has M and N exchanged.
    calls: int | None = None  # How often a shape list's program made this call.
    status: Status = "ok"
    reason: str | None = None
    kernel: str | None = None
    config: dict[str, Setting] = field(default_factory=dict)
    choice: str | None = None  # For `check` and `bench`: why dispatch picks this kernel.
    trials: int = 0
    time_us: float | None = None
    spread_us: float | None = None
    default_us: float | None = None
    error: float | None = None
    peer: str | None = None
    peer_us: float | None = None
    peer_spread_us: float | None = None
    peer_error: float | None = None
    peer_caveat: str | None = None
    fits_cache: bool = False
    # The best kernel that the input's tunables name, and the best that their upstream defaults do.
    space_kernel: str | None = None
    space_config: dict[str, Setting] = field(default_factory=dict)
    space_us: float | None = None
    upstream_default_us: float | None = None
    solution: dict[str, object] = field(default_factory=dict)  # The kernel in the input's own parameters.
    tile_m: int | None = None
    tile_n: int | None = None
    tile_useful: float | None = None  # The share of the tiles' area that lies inside the result.
    waves: int | None = None
    last_wave_full: float | None = None
    notes: tuple[str, ...] = ()
    metrics: tuple[MetricResult, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class RunResult:
    device: Device
    cases: tuple[CaseResult, ...]
    notices: tuple[str, ...] = ()
    seconds: float = 0.0
    interrupted: bool = False  # Cases that Ctrl-C cut off are `skipped`.
    peaks: Peaks = field(default_factory=Peaks)


def describe(case: Case) -> CaseResult:
    """A case's row before anything ran."""
    lowered, problem = case.lowered, case.problem
    k = case.diagonal if lowered.k is None else lowered.k
    m, n, k = case.origin.sizes if case.origin else (lowered.m, lowered.n, k)
    return CaseResult(
        name=case.name,
        op=case.signature.operator,
        dtype=case.signature.a.dtype.name,
        batch=lowered.batch,
        m=m,
        n=n,
        k=k,
        flops=problem.flops,
        bytes=case.bytes_moved,
        precision=problem.precision if isinstance(problem, Gemm) else "full",
        packed=isinstance(problem, Gemm) and problem.packed,
        weights=case.signature.b_type if case.signature.b_scale else None,
        block_size=case.signature.blocks.size if case.signature.blocks else None,
        groups=problem.batches if case.signature.offsets else None,
        column_major=case.origin is not None,
        calls=case.calls,
    )


def describe_refused(case: Refused) -> CaseResult:
    return CaseResult(
        **{name: getattr(case, name) for name in ("name", "op", "dtype", "batch", "m", "n", "k", "reason")},
        flops=0,
        bytes=0,
        calls=case.calls,
        status="unsupported",
    )
