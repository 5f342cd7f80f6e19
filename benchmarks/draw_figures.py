"""Draws the README's picture from the measured tables of docs/cuda.md and docs/cpu.md.

python benchmarks/draw_figures.py
"""

import re
from pathlib import Path

from tilewright.report.charts import FASTER, drawing

DOCS = Path(__file__).parents[1] / "docs"
PANELS = {
    "cuda.md": "NVIDIA H200, against cuBLAS and torch",
    "cpu.md": "Two Xeon cores, against NumPy, ONNX Runtime and PyTorch",
}
ROW = re.compile(r"^\| ([^|]+) \| (\d+) \| ([\d.]+)× \| ([\d.]+)× \|", re.MULTILINE)


def main() -> None:
    tables = {page: ROW.findall((DOCS / page).read_text(encoding="utf-8")) for page in PANELS}
    counts = [len(rows) for rows in tables.values()]
    with drawing(height=1.3 + 0.27 * sum(counts), width=8) as figure:
        panels = figure.subplots(len(PANELS), sharex=True, height_ratios=counts)
        for axes, (page, rows) in zip(panels, tables.items(), strict=True):
            labels = [f"{name} ({count})" for name, count, _, _ in rows]
            means, worst = ([float(row[column]) for row in rows] for column in (2, 3))
            bars = axes.barh(labels, means, color=FASTER, height=0.7, label="geometric mean")
            axes.bar_label(bars, fmt="%.2f×", padding=6)
            axes.scatter(worst, labels, s=22, c="white", edgecolors="black", zorder=3, label="worst case")
            axes.axvline(1, color="black", linewidth=0.8)
            axes.set_title(PANELS[page], loc="left", fontweight="bold")
            axes.invert_yaxis()
            axes.margins(x=0.08)
        panels[0].legend(loc="lower right")
        panels[-1].set_xlabel("Times the peer's speed")
        figure.savefig(DOCS / "figures.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
