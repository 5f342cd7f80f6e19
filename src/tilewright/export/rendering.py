"""The templates of exported files, and what all three kinds of export say alike."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import jinja2

from tilewright.export.examples import REACH, examples_of, formula
from tilewright.kernel.device import Device
from tilewright.kernel.exporting import MARK, Entry
from tilewright.kernel.templates import templates_in
from tilewright.problem.epilogue import ACTIVATIONS
from tilewright.problem.signature import ARGUMENTS, Layout
from tilewright.report.units import joined, threads_of


def render(
    template: Path, name: str, device: Device, entries: Sequence[Entry], variables: Mapping[str, object]
) -> str:
    label = _plain(f"{device.name} ({joined(device.architecture, threads_of(device))})")
    shared = {
        "mark": MARK,
        "name": name,
        "device": label,
        "entries": entries,
        "examples": examples_of(entries),
    }
    return _templates(template.parent).get_template(f"{template.name}.jinja").render(variables, **shared)


def described(layout: Layout) -> str:
    """Such as `float32[256, 512]`."""
    strides = "" if layout.is_dense else f" with strides {list(layout.strides)}"
    return f"{layout.dtype}{list(layout.shape)}{strides}"


def particulars(entry: Entry) -> list[str]:
    signature = entry.signature
    marks = {
        f"{entry.rows.start} to {entry.rows.stop - 1} rows": entry.rows,
        "A transposed": signature.trans_a,
        "B transposed": signature.trans_b,
        f"{signature.b_type} in blocks of {signature.blocks and signature.blocks.size}": signature.blocks,
        "B packed": signature.packed,
        "grouped": signature.offsets,
        "upper" if signature.upper else "lower": signature.op == "Trilu",
        signature.activation or "": signature.activation is not None,
        signature.precision: signature.precision != "full",
    }
    return [mark for mark, applies in marks.items() if applies]


def _plain(text: str) -> str:
    """Safe in a comment of any of the languages."""
    return re.sub(r"[^\w ().,@+-]", " ", text, flags=re.ASCII)


@cache
def _templates(folder: Path) -> jinja2.Environment:
    templates = templates_in(folder, Path(__file__).parent / "templates")
    filters = (repr, described, particulars)
    templates.filters |= {function.__name__: function for function in filters}
    templates.globals |= {
        "reach": REACH,
        "arguments": ARGUMENTS,
        "formula": formula,
        "activations": ACTIVATIONS,
    }
    return templates
