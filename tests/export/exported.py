"""Calls to export, and the reference's verdict on what another program made of them."""

import ctypes
import sys
from dataclasses import asdict, replace
from importlib.util import module_from_spec, spec_from_file_location
from uuid import uuid4

from tilewright.backends import backend_named
from tilewright.backends.webgpu.runtime.capabilities import PACKED_DOT, SUBGROUPS, MatrixShape
from tilewright.export.request import Request
from tilewright.export.run import export, format_named
from tilewright.formats.loaded import Loaded
from tilewright.formats.selection import Selection
from tilewright.formats.shorthand import gemm, matmul, matmul_integer, trilu
from tilewright.kernel.device import Device
from tilewright.library.ledger import Ledger
from tilewright.library.store import Library
from tilewright.problem.case import Case
from tilewright.problem.dtypes import FLOAT32, INT8, INT32
from tilewright.problem.signature import Layout, Signature
from tilewright.reference.sample import Sample
from tilewright.reference.toolkit import HostToolkit

LARGE_GPU = Device(
    *("webgpu", 0, "A large GPU", "Vulkan on dawn", "", "dawn", 132, 1 << 35),
    shared_bytes=48 << 10,
    features=(PACKED_DOT, SUBGROUPS, MatrixShape("f16", 16, 16, 16, 32).feature),
    group_threads=1024,
    binding_bytes=1 << 30,
)
AWKWARD_NAME = '../*/ """ </script> \\ `${x}` \n'
_PADDED = Signature(
    "Gemm",
    Layout(FLOAT32, (2, 9, 20), (300, 24, 1)),
    Layout(FLOAT32, (2, 20, 11), (0, 1, 28)),
    Layout(FLOAT32, (2, 9, 11), (200, 13, 1)),
    out=Layout(FLOAT32, (2, 9, 11), (200, 16, 1)),
    extended=True,
    activation="relu",
)
_SCALED = Signature(
    "Gemm", Layout.dense(INT8, (5, 40)), Layout.dense(INT8, (40, 7)), Layout.dense(INT32, (7,)), extended=True
)


_RESIDUAL = replace(_PADDED, activation="silu", residual=Layout(FLOAT32, (2, 9, 11), (100, 1, 9)))


def _packed(case, name):
    return replace(case, name=name, signature=replace(case.signature, packed=True))


CASES = [
    replace(gemm("f32", 37, 50, 70, "nt", bias=True), name=f"linear {AWKWARD_NAME}"),
    replace(gemm("f16", 1, 45, 130, "tn"), name="linear"),
    replace(gemm("bf16", 20, 16, 33), name="brain"),
    replace(matmul("f32", 9, 10, 16, batch=(2, 3)), name="attention"),
    replace(matmul_integer("u8s8", 18, 35, 66, "zp"), name="quantized"),
    replace(trilu("f16", (3, 21, 19), "lower"), name="mask"),
    Case("padded", _PADDED),
    Case("scaled", _SCALED),
    _packed(gemm("f32", 21, 37, 50, "nt", bias=True), "weights"),
    _packed(matmul_integer("u8s8", 5, 19, 35, "zp"), "quantized weights"),
    Case("residual", _RESIDUAL),
]
DOUBLE = replace(gemm("f64", 6, 7, 40, bias=True), name="double")


def export_kernels(cases, device, folder, winners=()):
    """`winners` go with the first cases. Gives the entries."""
    library, backend = Library(), backend_named(device.backend)
    ledger = Ledger(library, device)
    for case, winner in zip(cases, winners, strict=False):
        ledger.store_winner(case.problem, winner, "", 1.0)
    ledger.close()
    request = Request([], Selection(), Loaded(tuple(cases)), backend, device, library)
    export(request, format_named("kernels"), folder)
    return request.entries()


def imported(folder):
    """The exported Triton module."""
    spec = spec_from_file_location(f"tuned_{uuid4().hex}", folder / "tuned.py")
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Exercise:
    """One call on random data. Its inputs are in the files NAME.ROLE, and its result is due in NAME.out."""

    def __init__(self, entry, folder):
        self.entry, self.name, self._folder = entry, entry.identifier, folder
        self._sample = Sample(HostToolkit(), entry.case, random=True)
        asked = []
        self._sample.check(asked.append)
        self.scalars = asked[0]
        for role, array in self._sample.inputs.items():
            size = entry.tensors[role].span * array.itemsize
            (folder / f"{self.name}.{role}").write_bytes(ctypes.string_at(array.ctypes.data, size))

    def as_json(self):
        tensors = {
            role: {
                "dtype": t.dtype.name,
                "shape": t.shape,
                "strides": t.strides,
                "bytes": t.span * t.dtype.size,
            }
            for role, t in self.entry.tensors.items()
        }
        flags = ("op", "trans_a", "trans_b", "upper", "activation", "packed")
        signature = {flag: getattr(self.entry.signature, flag) for flag in flags}
        return {"name": self.name, "tensors": tensors, **signature, **asdict(self.scalars)}

    def fault(self):
        out, path = self._sample.out, self._folder / f"{self.name}.out"
        result = type(out)(out.shape, out.dtype, path.read_bytes(), 0, out.strides)
        path.unlink()

        def deliver(scalars):
            assert scalars == self.scalars
            out[...] = result

        return self._sample.check(deliver).fault


def faults(exercises):
    assert exercises
    return {each.name: fault for each in exercises if (fault := each.fault())}
