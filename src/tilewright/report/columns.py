"""The figures of a case, as a report's table shows them in HTML and in Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.backends import unit_of
from tilewright.kernel.device import Device
from tilewright.problem.lowering import sizes_text
from tilewright.problem.signature import LOWER_PRECISIONS
from tilewright.report.summary import Summary, speedup, workload_of
from tilewright.report.units import counted, duration, figure, size
from tilewright.tuning.results import CaseResult

HEADINGS = ("Case", "Operator", "Type", "Size", "Status", "Kernel")
FIGURE_HEADINGS = ("Time", "Spread", "TFLOP/s", "GB/s", "vs default", "vs peer")
SUMMARY_HEADINGS = ("Operator", "Cases", "Geometric mean", "Worst", "Worst case")
LEGEND = (
    "A ratio is the other's time divided by ours: above 1× is faster. Size is batch×M×N×K. "
    "Spread is the interquartile range."
)


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    value: float | None = None  # To sort by, in place of the text.


def cells(case: CaseResult) -> list[Cell]:
    time, sizes = case.time_us, sizes_text(case.batch, case.m, case.n, None if case.op == "Trilu" else case.k)
    spread = case.spread_us / time if time and case.spread_us is not None else None
    rates = (time and case.flops / time / 1e6, time and case.bytes / time / 1e3)
    ratios = (speedup(time, case.default_us), speedup(time, case.peer_us))
    return [
        *map(Cell, (case.name, case.op, case.dtype)),
        Cell(sizes, case.flops or case.bytes),
        Cell(case.status),
        Cell(case.kernel or ""),
        Cell(duration(time) if time else "", time),
        Cell("" if spread is None else f"{spread:.1%}", spread),
        *(Cell(figure(rate) if rate else "", rate or None) for rate in rates),
        *(Cell(f"{ratio:.2f}×" if ratio else "", ratio) for ratio in ratios),
    ]


def summary_cells(entry: Summary) -> list[str]:
    return [
        f"{entry.op} {entry.dtype or '(all types)'}{', packed B' * entry.packed}",
        str(entry.cases) if entry.compared == entry.cases else f"{entry.compared} of {entry.cases}",
        f"{entry.geometric_mean:.2f}×",
        f"{entry.worst:.2f}×",
        entry.worst_case,
    ]


def workload_sentences(cases: Sequence[CaseResult]) -> list[str]:
    """The time of all the calls in a shape list, beside the peer's."""
    if (total := workload_of(cases)) is None or total.time_us is None:
        return []
    covered = total.calls - total.calls_left_out
    calls = f"{covered:,} of the {total.calls:,}" if total.calls_left_out else f"all {covered:,}"
    first = f"Time for {'the one call' if total.calls == 1 else f'{calls} calls'}: {duration(total.time_us)}"
    if total.peer_us:
        peers = {case.peer for case in cases if case.calls and case.peer_us}
        peer = peers.pop() if len(peers) == 1 else "the peers"
        first += f", against {duration(total.peer_us)} for {peer} ({total.peer_us / total.time_us:.2f}×)"
    lack = "no time, or none of the peer's" if total.peer_us else "no time"
    return [f"{first}.", *[f"Left out: {total.calls_left_out:,} with {lack}."] * bool(total.calls_left_out)]


def machine(device: Device) -> dict[str, str]:
    units = (unit := unit_of(device.backend)) and f"{unit.capitalize()}s"
    facts = {
        "Device": device.name,
        "Back end": device.backend,
        "Architecture": device.architecture,
        **({units: device.units and str(device.units)} if units else {}),
        "Memory": units and device.memory_bytes and size(device.memory_bytes),
        "Caches": ", ".join(map(size, device.cache_bytes)),
        "Compiler": device.compiler,
        "Driver": device.driver,
        "Features": " ".join(device.features + device.extensions),
    }
    return {name: str(fact) for name, fact in facts.items() if fact}


def caveats(cases: Sequence[CaseResult]) -> list[str]:
    """What a reader of the ratios should know, each with the cases that it concerns."""
    concerned: dict[str, list[str]] = {}
    for case in cases:
        for note in notes_of(case):
            concerned.setdefault(note[0].upper() + note[1:], []).append(case.name)
    return [
        f"{note} ({', '.join(names) if len(names) <= 3 else counted(len(names), 'case')})."
        for note, names in concerned.items()
    ]


def notes_of(case: CaseResult, *, name_peer: bool = True) -> list[str]:
    notes = (
        (name_peer and case.peer, f"the peer is {case.peer}"),
        (case.peer_caveat, f"{case.peer}: {case.peer_caveat}"),
        (case.fits_cache, "the data fits in the cache, so these are warm times"),
        (case.packed, "B was packed beforehand, and the packing is not in the time"),
        (case.precision in LOWER_PRECISIONS, f"lower precision ({case.precision}) was allowed"),
        (case.precision == "invariant", "ours is batch-invariant, and the peer is not"),
        *((True, note) for note in case.notes),
    )
    return [note for applies, note in notes if applies and note and case.time_us]
