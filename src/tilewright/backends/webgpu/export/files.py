"""The webgpu export: WGSL files, a table of the calls that they serve, and a module that runs them."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilewright.backends.webgpu.runtime.capabilities import matrix_shape, within_browser_limits
from tilewright.backends.webgpu.runtime.pieces import Piece, distinct_problems, pieces_of
from tilewright.backends.webgpu.runtime.program import Launch, Program
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.exporting import MARK, Entry, ExportJob, Files, servable_entries
from tilewright.kernel.row_forms import forms_of
from tilewright.kernel.sizes import round_up
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.signature import ARGUMENTS, Layout

_MATRICES = "chromium-experimental-subgroup-matrix"
_FEATURE_OF_DIRECTIVE = {"f16": "shader-f16"}
_PACKED_DOT = "packed_4x8_integer_dot_product"
_TEMPLATES = Path(__file__).with_name("templates")


@dataclass
class _Table:
    request: ExportJob
    shaders: dict[str, str] = field(default_factory=dict)  # Each source's path.

    def call(self, entry: Entry) -> dict[str, Any]:
        signature, device = entry.signature, self.request.device
        everywhere = within_browser_limits(device)
        kernels = [
            self._kernel(entry, entry.candidate, device),
            self._kernel(entry, self.request.fallback(entry, everywhere), everywhere),
        ]
        return {
            "name": entry.identifier,
            "op": signature.operator,
            "options": {
                "Gemm": {
                    "transA": signature.trans_a,
                    "transB": signature.trans_b,
                    "activation": signature.activation,
                },
                "Trilu": {"upper": signature.upper},
                "MatMulNBits": dict(zip(("bits", "blockSize"), signature.blocks or (), strict=False)),
            }.get(signature.operator, {}),
            "tensors": {_role(role): _view(layout) for role, layout in entry.tensors.items()},
            **({"packed": _view(entry.packed)} if entry.packed else {}),
            "kernels": kernels[kernels[0] == kernels[1] :],
        }

    def ranged(self, entry: Entry) -> str:
        texts = [json.dumps(self.call(own)) for own in self.request.counts_of(entry)]
        forms = "".join(f"    [(n) => ({x.text}), {{{x.numbers}}}],\n" for x in forms_of(entry.rows, texts))
        return f"  {{ first: {entry.rows[0]}, last: {entry.rows[-1]}, forms: [\n{forms}  ] }},\n"

    def _kernel(self, entry: Entry, candidate: Candidate, device: Device) -> dict[str, Any]:
        parts = distinct_problems(entry.problem, device.binding_bytes)
        pieces = pieces_of(entry.problem, device.binding_bytes)
        programs = [self.request.backend.program(part, candidate, device) for part in parts]
        sizes = [region.span_bytes for piece in pieces for region in piece.on_device.values()]
        sizes += [size for program in programs for size in program.workspace.values()]
        return {
            "config": str(candidate),
            "needs": {**_needs(programs, entry, device), "bindingBytes": round_up(max(sizes), 16)},
            "programs": [
                {
                    "workspace": dict(program.workspace),
                    "launches": [self._launch(launch, entry) for launch in program.launches],
                }
                for program in programs
            ],
            "pieces": [_piece(piece, parts.index(piece.problem)) for piece in pieces],
        }

    def _launch(self, launch: Launch, entry: Entry) -> dict[str, Any]:
        path = f"wgsl/{self.request.name}_{entry.identifier}.{len(self.shaders) + 1}.wgsl"
        return {
            "shader": self.shaders.setdefault(launch.source, path),
            "grid": launch.grid,
            "sizes": list(launch.sizes.values()),
            "scalars": launch.scalars,
            "wholeScalars": launch.whole_scalars,
            "bindings": [[_role(binding.buffer), binding.writable] for binding in launch.bindings],
        }


def kernel_files(request: ExportJob) -> Files:
    table, calls, ranges, entries = _Table(request), [], [], []
    for entry in servable_entries(request):
        try:
            if entry.spans:
                ranges.append(table.ranged(entry))
            else:
                calls.append(f"  {json.dumps(table.call(entry))},\n")
            entries.append(entry)
        except UnsupportedError as error:
            request.leave_out(entry.case.name, f"within a browser's limits, {error}")
    if not entries:
        raise request.nothing_to_export()
    listing = (
        f"// {MARK}. The best kernels come first.\nexport default [\n{''.join(calls)}];\n\n"
        "// Calls whose rows vary. Each form is a call with blanks `n`, and what fills them for each count.\n"
        f"export const ranges = [\n{''.join(ranges)}];\n"
    )
    return {
        f"{request.name}.js": request.render(_TEMPLATES / "module.js", entries, role_name=_role),
        f"{request.name}-calls.js": listing,
        **{path: f"// {MARK}.\n{source}" for source, path in table.shaders.items()},
        "example.html": request.render(_TEMPLATES / "example.html", entries, role_name=_role),
        "README.md": request.render(_TEMPLATES / "README.md", entries, role_name=_role),
    }


def _view(layout: Layout) -> dict[str, Any]:
    size = layout.dtype.size
    return {
        "dtype": layout.dtype.name,
        "shape": layout.shape,
        "strides": layout.strides,
        "size": size,
        "bytes": layout.span * size,
    }


def _needs(programs: list[Program], entry: Entry, device: Device) -> dict[str, Any]:
    source = "".join(launch.source for program in programs for launch in program.launches)
    directives = dict.fromkeys(re.findall(r"^enable (\w+);", source, re.MULTILINE))
    features = [_FEATURE_OF_DIRECTIVE.get(name, name.replace("_", "-")) for name in directives]
    shape = matrix_shape(device, integer=entry.signature.is_integer) if _MATRICES in features else None
    return {
        "features": features,
        "language": [_PACKED_DOT] if "dot4I8Packed" in source else [],
        "subgroupSize": shape and shape.lanes,
    }


def _piece(piece: Piece, program: int) -> dict[str, Any]:
    """A region tells where an operand's part lies in the caller's array, and in the part's own buffer."""
    regions = {
        _role(role): {
            "size": host.size,
            "shape": host.shape,
            "offset": host.offset,
            "hostStrides": host.strides,
            "strides": piece.on_device[role].strides,
        }
        for role, host in piece.on_host.items()
    }
    sizes = {_role(role): region.span_bytes for role, region in piece.on_device.items()}
    return {
        "program": program,
        "origin": piece.origin[-2:],
        "bytes": sizes,
        "regions": None if piece.is_whole else regions,
    }


def _role(name: str) -> str:
    """As the module names a tensor."""
    return (
        re.sub(r"_(.)", lambda match: match[1].upper(), ARGUMENTS[name].spoken) if name in ARGUMENTS else name
    )
