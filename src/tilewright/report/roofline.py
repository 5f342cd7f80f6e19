"""The roofline: each case's rate under the peaks that were measured on the device."""

from collections.abc import Sequence
from itertools import cycle

from matplotlib.axes import Axes

from tilewright.measure.peaks import Peaks, roof_name
from tilewright.report.charts import FAINT, FASTER, SLOWER, as_svg, drawing, logarithmic, shortened
from tilewright.tuning.results import CaseResult

_COLOURS = (FASTER, SLOWER, "#2a9d6f", "#8a5cc2", "#c2456b", "#6b7280")


def roofline(cases: Sequence[CaseResult], peaks: Peaks) -> str | None:
    """A peak that was not measured has no roof."""
    timed = [case for case in cases if case.time_us and case.bytes > 0]
    if not timed:
        return None
    products, copies = [c for c in timed if c.flops > 0], [c for c in timed if c.flops <= 0]
    with drawing(4.4) as figure:
        widths = [2] * bool(products) + [1] * bool(copies)
        panels = list(figure.subplots(1, len(widths), squeeze=False, width_ratios=widths)[0])
        if products:
            _products(panels[0], products, peaks)
        if copies:
            panels[-1].set(xlabel="MB moved, for Trilu, which has no FLOPs", ylabel="GB/s")
            _dots(panels[-1], copies, [(c.bytes / 1e6, c.bytes / 1e3) for c in copies], FASTER, "Trilu")
            if bandwidth := peaks.memory_gbs:
                panels[-1].axhline(bandwidth, color="black", linewidth=1, label=f"peak {bandwidth:,.1f} GB/s")
        for axes in panels:
            axes.scatter([], [], 22, FAINT, marker="x", linewidths=1, label="the peer")
            axes.set(xscale="log", yscale="log")
            logarithmic(axes.xaxis)
            logarithmic(axes.yaxis)
            axes.grid()
            axes.legend(loc="lower right")
        return as_svg(figure)


def _products(axes: Axes, cases: Sequence[CaseResult], peaks: Peaks) -> None:
    names = [roof_name(case.dtype, case.precision) for case in cases]
    roofs, bandwidth = {name: peaks.gflops.get(name) for name in names}, peaks.memory_gbs
    ridges = {name: peak / bandwidth for name, peak in roofs.items() if peak and bandwidth}
    shown = [*(case.flops / case.bytes for case in cases), *ridges.values()]
    left, right = min(shown) / 2, max(shown) * 2
    for (name, peak), colour in zip(roofs.items(), cycle(_COLOURS)):
        own = [case for case, own_name in zip(cases, names, strict=True) if own_name == name]
        label = shortened(name) + (f", peak {peak:,.0f} GFLOP/s" if peak else "")
        _dots(axes, own, [(case.flops / case.bytes, case.flops / 1e3) for case in own], colour, label)
        if peak:
            axes.plot([ridges.get(name, left), right], [peak] * 2, color=colour, linewidth=1)
    if bandwidth:
        slope = [left, max(ridges.values(), default=right)]
        axes.plot(
            slope, [x * bandwidth for x in slope], "k", linewidth=1, label=f"peak {bandwidth:,.1f} GB/s"
        )
    axes.set(xlabel="FLOPs for each byte moved", ylabel="GFLOP/s")


def _dots(
    axes: Axes, cases: Sequence[CaseResult], places: Sequence[tuple[float, float]], colour: str, label: str
) -> None:
    """A place is an x, and the work that a time divides to give the y."""
    pairs = list(zip(cases, places, strict=True))
    if peers := [(x, work / case.peer_us) for case, (x, work) in pairs if case.peer_us]:
        xs, ys = zip(*peers, strict=True)
        axes.scatter(xs, ys, s=22, c=colour, marker="x", linewidths=1, alpha=0.55)
    xs, ys = zip(*((x, work / case.time_us) for case, (x, work) in pairs if case.time_us), strict=True)
    axes.scatter(xs, ys, s=26, c=colour, label=label)
