"""What `check`, `tune` and `bench` print when they end."""

from collections import Counter
from collections.abc import Sequence

from tilewright.report.columns import notes_of, summary_cells, workload_sentences
from tilewright.report.layout import Row, paragraph, table, table_with_long_last_column
from tilewright.report.summary import speedup, summarize
from tilewright.report.units import counted, duration, figure, joined, threads_of
from tilewright.tuning.results import CaseResult, RunResult

# Below this many FLOPs for each byte moved, memory sets a product's speed on any current device.
_MEMORY_BOUND_INTENSITY = 8
_METRIC_UNITS = {"gflops": "GFLOP/s", "bandwidth": "GB/s"}


def run_lines(command: str, result: RunResult, width: int | None) -> list[str]:
    device = result.device
    sections = [paragraph(f"{device.name} ({joined(device.backend, threads_of(device))})", width)]
    if command == "check":
        sections += [_checks(result.cases, width), _granularity(result.cases, width)]
    else:
        sections += [part(result.cases, width) for part in (_timings, _granularity, _summaries)]
    sections.append(paragraph(_totals(result), width))
    if sentences := workload_sentences(result.cases):
        sections[-1] += paragraph(" ".join(sentences), width)
    return [line for section in sections if section for line in ("", *section)][1:]


def _checks(cases: Sequence[CaseResult], width: int | None) -> list[str]:
    rows = [
        Row(c.name, c.status, c.kernel or "", "" if c.error is None else f"{c.error:.1e}", remark=c.reason)
        for c in cases
    ]
    notes = dict.fromkeys(note for case in cases for note in case.notes)
    lines = table(["case", "status", "kernel", ">relative error"], rows, width)
    return lines + [line for note in notes for line in paragraph(f"Note: {note}", width)]


def _granularity(cases: Sequence[CaseResult], width: int | None) -> list[str]:
    """For the sizes of a Tensile config. The JSON has it for every product."""
    rows = [
        Row(
            case.name,
            f"{case.tile_m}×{case.tile_n}",
            f"{case.tile_useful:.0%}",
            str(case.waves or ""),
            "" if case.last_wave_full is None else f"{case.last_wave_full:.0%}",
            " ".join(f"{key}={value}".replace(" ", "") for key, value in case.solution.items()),
        )
        for case in cases
        if case.column_major and case.calls is None and case.tile_useful is not None
    ]
    headings = ["granularity", "tile", ">useful", ">waves", ">last wave", "solution"]
    return table_with_long_last_column(headings, rows, width) if rows else []


def _timings(cases: Sequence[CaseResult], width: int | None) -> list[str]:
    peers = list(dict.fromkeys(case.peer for case in cases if case.peer))
    notes = [notes_of(case, name_peer=len(peers) > 1) for case in cases]
    marks = {
        note: chr(ord("a") + index) if index < 26 else f"[{index + 1}]"
        for index, note in enumerate(dict.fromkeys(note for own in notes for note in own))
    }
    rows = [
        Row(
            case.name,
            (case.kernel or "") if case.status == "ok" else case.status.upper(),
            "" if case.calls is None else f"{case.calls:,}",
            duration(case.time_us) if case.time_us else "",
            _rate(case),
            _file_metric(case),
            _ratio(speedup(case.time_us, case.default_us)),
            _ratio(speedup(case.time_us, case.space_us)),
            _ratio(speedup(case.time_us, case.peer_us)),
            "".join(sorted(marks[note] for note in own)),
            remark=case.reason,
        )
        for case, own in zip(cases, notes, strict=True)
    ]
    figures = [">calls", ">time", ">rate", ">file's metric", ">default", ">file's best", ">peer"]
    lines = table(["case", "kernel", *figures, ""], rows, width)
    if any(case.default_us or case.peer_us for case in cases):
        peer = peers[0] if len(peers) == 1 else "the peer"
        legend = f"Ratios above 1× are faster than the untuned default, or than {peer}."
        if any(case.space_us for case in cases):
            legend += " The file's best is the fastest kernel that it names."
        lines += ["", *paragraph(legend, width)]
    return lines + [line for note, mark in marks.items() for line in paragraph(f"{mark}: {note}", width)]


def _rate(case: CaseResult) -> str:
    if not case.time_us:
        return ""
    if case.flops < _MEMORY_BOUND_INTENSITY * case.bytes:
        return f"{figure(case.bytes / case.time_us / 1e3)} GB/s"
    return f"{figure(case.flops / case.time_us / 1e6)} TFLOP/s"


def _file_metric(case: CaseResult) -> str:
    """The first one; the JSON has them all."""
    return next((f"{figure(m.value)} {_METRIC_UNITS[m.type]}" for m in case.metrics), "")


def _ratio(speed: float | None) -> str:
    return "" if speed is None else f"{speed:.2f}×"


def _summaries(cases: Sequence[CaseResult], width: int | None) -> list[str]:
    rows = [Row(*summary_cells(entry)) for entry in summarize(cases)]
    headings = ["against the peer", ">cases", ">geomean", ">worst", "worst case"]
    return table_with_long_last_column(headings, rows, width) if rows else []


def _totals(result: RunResult) -> str:
    statuses = ", ".join(f"{n} {status}" for status, n in Counter(c.status for c in result.cases).items())
    trials = sum(case.trials for case in result.cases)
    timed = f"; {counted(trials, 'candidate')} timed" if trials else ""
    ending = "Interrupted after" if result.interrupted else "Took"
    return f"{counted(len(result.cases), 'case')}: {statuses}{timed}. {ending} {result.seconds:.1f} s."
