"""The report's pictures, as SVG. Each function gives None where the result has nothing to draw."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from statistics import geometric_mean
from typing import Any

import matplotlib
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from tilewright.report.layout import printable
from tilewright.report.saved import Search
from tilewright.report.summary import speedup
from tilewright.tuning.results import CaseResult

FASTER, SLOWER, FAINT = "#1f6fb2", "#d9730d", "#9aa4ae"
MOST_BARS = 160
_MOST_CURVES = 200
_LONGEST_LABEL = 48


@contextmanager
def drawing(height: float, width: float = 10) -> Iterator[Figure]:
    style: dict[Any, object] = {
        "svg.fonttype": "none",  # Text stays text, which keeps a page small and searchable.
        "svg.hashsalt": "tilewright",
        "text.parse_math": False,
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "grid.color": "#e5e8eb",
        "legend.frameon": False,
    }
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has fonts of its own.
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(style)
        yield Figure((width, height), layout="constrained")


def as_svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = text.getvalue()
    # Every picture numbers its groups alike, and ids must differ within a page.
    return re.sub(r'<g id="\w+"', "<g", svg[svg.index("<svg") :])


def logarithmic(axis: Axis, suffix: str = "") -> None:
    """Call this once the limits are known."""
    low, high = axis.get_view_interval()
    steps = (1, 1.2, 1.5, 2, 3, 5, 7) if high < 6 * low else (1, 2, 5) if high < 2000 * low else (1,)
    axis.set_major_locator(MaxNLocator(6) if high < 2 * low else LogLocator(subs=steps, numticks=99))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}{suffix}"))


def speed_chart(cases: Sequence[CaseResult]) -> str | None:
    """Of more than MOST_BARS cases, the fastest and the slowest."""
    speeds = sorted((speed, case.name) for case in cases if (speed := speedup(case.time_us, case.peer_us)))
    if not speeds:
        return None
    if len(speeds) > MOST_BARS:
        speeds = speeds[: MOST_BARS // 2] + speeds[-MOST_BARS // 2 :]
    values, places = [speed for speed, _ in speeds], range(len(speeds))
    with drawing(0.8 + 0.21 * len(speeds)) as figure:
        axes = figure.add_subplot(xscale="log", xlabel="the peer's time / ours")
        colours = [FASTER if value >= 1 else SLOWER for value in values]
        axes.barh(places, [value - 1 for value in values], 0.7, left=1, color=colours)
        for place, value in enumerate(values):
            axes.text(
                value, place, f"\xa0{value:.2f}×\xa0", ha="left" if value >= 1 else "right", va="center"
            )
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(places, [shortened(name) for _, name in speeds])
        axes.set_ylim(-0.7, len(speeds) - 0.3)
        low, high = min(values[0], 0.9), max(values[-1], 1.2)
        axes.set_xlim(low / (high / low) ** 0.08, high * (high / low) ** 0.08)
        logarithmic(axes.xaxis, "×")
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
        return as_svg(figure)


def progress_chart(searches: Sequence[Search]) -> str | None:
    curves = [curve for search in searches if len(curve := _speeds_so_far(search)) > 1]
    if not curves:
        return None
    longest = max(map(len, curves))
    with drawing(3.4) as figure:
        axes = figure.add_subplot(yscale="log", xlabel="candidates timed", ylabel="speed against the first")
        for index, curve in enumerate(curves[:: math.ceil(len(curves) / _MOST_CURVES)]):
            label = None if index else "one problem"
            axes.step(range(1, len(curve) + 1), curve, FAINT, where="post", linewidth=0.8, label=label)
        mean = [geometric_mean(curve[min(n, len(curve) - 1)] for curve in curves) for n in range(longest)]
        axes.step(range(1, longest + 1), mean, FASTER, where="post", linewidth=2.5, label="geometric mean")
        axes.set_ylim(0.99, 1.02 * max(1.2, *(curve[-1] for curve in curves)))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        logarithmic(axes.yaxis, "×")
        axes.grid(axis="y")
        axes.legend(loc="upper left")
        return as_svg(figure)


def _speeds_so_far(search: Search) -> list[float]:
    times = [trial.time_us for trial in search.trials if trial.time_us]
    return [times[0] / best for best in accumulate(times, min)]


def shortened(name: str) -> str:
    text, half = printable(name), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"
