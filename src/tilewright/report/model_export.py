"""What came of exporting a model, and its tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tilewright.kernel.device import Device
from tilewright.report.layout import Row, printable, table
from tilewright.report.units import duration, joined, threads_of

_SLOWER = 0.97
_BEYOND_ROUNDING = 1e-4


@dataclass(frozen=True)
class Verdict:
    product: str
    count: int
    speedup: float  # The geometric mean over the shapes.
    worst: float
    kept: bool


@dataclass(frozen=True)
class Comparison:
    shape: Mapping[str, int]
    original_us: float
    exported_us: float
    difference: float  # The largest of any element.
    relative_difference: float  # The largest of any output, in the Frobenius norm.

    @property
    def label(self) -> str:
        return ",".join(f"{name}={size}" for name, size in self.shape.items()) or "fixed"


@dataclass(frozen=True)
class ModelExport:
    device: Device
    verdicts: tuple[Verdict, ...]
    comparisons: tuple[Comparison, ...]
    paths: tuple[Path, ...]
    notices: tuple[str, ...]


def export_notices(export: ModelExport) -> list[str]:
    notices = list(export.notices)
    if not any(verdict.kept for verdict in export.verdicts):
        notices.append("ONNX Runtime's own kernels are faster for every product, so none was replaced")
    elif slower := [x.label for x in export.comparisons if x.original_us < _SLOWER * x.exported_us]:
        notices.append(f"the export measured slower at {'; '.join(slower)}")
    if not all(x.relative_difference <= _BEYOND_ROUNDING for x in export.comparisons):
        notices.append(
            "the outputs differ by more than float32's rounding. Quantised activations, 16-bit floats and "
            "random nodes explain that; in any case, compare the two models on your own data"
        )
    return notices


def export_lines(export: ModelExport, width: int | None) -> list[str]:
    products = [
        Row(
            x.product,
            str(x.count),
            f"{x.speedup:.2f}×",
            f"{x.worst:.2f}×",
            "Tilewright" if x.kept else "ONNX Runtime",
        )
        for x in export.verdicts
    ]
    shapes = [
        Row(
            x.label,
            duration(x.original_us),
            duration(x.exported_us),
            f"{x.original_us / x.exported_us:.2f}×",
            f"{x.difference:.1e}",
            f"{x.relative_difference:.1e}",
        )
        for x in export.comparisons
    ]
    return [
        *(printable(str(path)) for path in export.paths),
        "",
        printable(joined(export.device.name, threads_of(export.device))),
        *table(("Product", ">Count", ">Speed-up", ">Worst", "Runs on"), products, width),
        "",
        *table(
            ("Shape", ">Original", ">Exported", ">Speed-up", ">Largest difference", ">Relative"),
            shapes,
            width,
        ),
    ]
