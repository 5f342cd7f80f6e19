"""A back end's export as a target: each call is exported, and made as that export's README says."""

import base64
import ctypes
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from array_helpers import layout_of
from chromium import browser_page, served
from conformance.target import FLOAT8, Target
from export.exported import LARGE_GPU, export_kernels, imported

from tilewright.backends import backend_named
from tilewright.dispatch.arrays import as_numpy
from tilewright.dispatch.view import numpy_dtype
from tilewright.measure.calls import bind, with_packed_b
from tilewright.measure.workbench import toolkit_for
from tilewright.problem.case import Case
from tilewright.problem.signature import Signature
from tilewright.reference.sample import Sample

_NAMES = {"Gemm": "gemm", "MatMul": "matmul", "MatMulInteger": "matmul_integer", "Trilu": "trilu"}
_NAMES["MatMulNBits"] = "matmul_nbits"


class ExportedTarget(Target):
    def __init__(self, name, folder, resources):
        if name == "webgpu":
            self.name, self.backend = name, backend_named(name)
            self.device, self.holds_tensors = replace(LARGE_GPU, software=True), False
            self.lacks, self.keeps_subnormals = ("float64", *FLOAT8), False
        else:
            super().__init__(name)
        user = {"cpu": FromC, "cuda": FromTorch, "webgpu": FromBrowser}[name](folder, resources)
        self.functions = Functions(self, user, folder)
        self.extended_gemm = self.functions.extended

    def pack(self, b, **options):
        return self.functions.pack(self.native(b), **options)

    def kernels(self, function, *arguments, packed=False, **options):
        a, b, *rest = (*map(self.native, arguments), None)
        arguments = (a, self.pack(b, trans_b=options.get("trans_b", False)) if packed else b, *rest)[:-1]
        yield "exported", partial(getattr(self.functions, function), *arguments, **options)

    def check(self, signature, **values):
        sample = Sample(toolkit_for(self.device), Case("conformance", signature, **values), random=True)
        inputs = with_packed_b(self.functions, signature, sample.inputs)
        if signature.blocks:  # Its function takes no alpha and no beta.
            sample = Sample(toolkit_for(self.device), Case("conformance", signature, **values), random=False)
            inputs = sample.inputs
        verdict = sample.check(lambda scalars: bind(self.functions, signature, inputs, sample.out, scalars)())
        assert verdict.fault is None


@dataclass
class Constant:
    """B for the export to pack, since that exists only once the call is known."""

    b: object
    trans_b: bool


class Functions:
    """The public functions and the extended Gemm."""

    def __init__(self, target, user, folder):
        self._target, self._user, self._folder, self._modules = target, user, folder, {}

    def pack(self, b, *, trans_b=False, backend=None):
        layout = layout_of(b)
        if self._target.holds_tensors:
            copy = b.as_strided((layout.span,), (1,)).clone().as_strided(layout.shape, layout.strides)
        else:
            copy = np.ndarray(b.shape, b.dtype, bytearray(_memory(b)), 0, b.strides)
        return Constant(copy, trans_b)

    def gemm(self, a, b, c=None, *, alpha=1.0, beta=1.0, **options):
        return self._run("Gemm", {"a": a, "b": b, "bias": c}, {"alpha": alpha, "beta": beta}, **options)

    def extended(self, options, arrays, alpha, beta):
        kept = ("trans_a", "trans_b", "precision", "extended", "activation", "blocks", "out_dtype")
        tensors, scalars = (
            {role: x for role, x in arrays.items() if role != "out"},
            {"alpha": alpha, "beta": beta},
        )
        scalars = {} if options.blocks else scalars
        return self._run(
            "Gemm", tensors, scalars, out=arrays["out"], **{name: getattr(options, name) for name in kept}
        )

    def matmul(self, a, b, **options):
        return self._run("MatMul", {"a": a, "b": b}, {}, **options)

    def matmul_integer(self, a, b, a_zero_point=None, b_zero_point=None, **options):
        tensors = {"a": a, "b": b, "a_zero": a_zero_point, "b_zero": b_zero_point}
        for role, factor in (("a_zero", a), ("b_zero", getattr(b, "b", b))):
            if isinstance(tensors[role], int):
                tensors[role] = self._target.native(np.array(tensors[role], layout_of(factor).dtype.name))
        return self._run("MatMulInteger", tensors, {}, **options)

    def trilu(self, x, k=0, **options):
        return self._run("Trilu", {"a": x}, {"k": min(max(int(k), -(2**63)), 2**63 - 1)}, **options)

    def _run(self, op, tensors, scalars, *, out=None, backend=None, batch_invariant=False, **options):
        options |= {"precision": "invariant"} if batch_invariant else {}
        tensors = {role: tensor for role, tensor in tensors.items() if tensor is not None}
        options |= {flag: bool(options[flag]) for flag in ("trans_a", "trans_b", "upper") if flag in options}
        if isinstance(constant := tensors.get("b"), Constant):
            tensors["b"], options = constant.b, options | {"packed": True, "trans_b": constant.trans_b}
        layouts = {role: layout_of(tensor) for role, tensor in tensors.items()}
        case = Case("call", Signature(op, **layouts, out=None if out is None else layout_of(out), **options))
        if out is None:
            out = self._target.native(np.empty(case.lowered.out.shape, numpy_dtype(case.lowered.out.dtype)))
        if not case.problem.is_empty:  # An export leaves those out.
            if case.signature not in self._modules:
                folder = self._folder / str(len(self._modules))
                export_kernels([case], self._target.device, folder)
                self._modules[case.signature] = self._user.load(folder)
            scalars = {name: x if name == "k" else float(x) for name, x in scalars.items()}
            self._user.call(self._modules[case.signature], case.signature, tensors, out, scalars)
        return out


def _memory(array):
    return ctypes.string_at(array.ctypes.data, layout_of(array).span * array.itemsize)


class FromC:
    def __init__(self, folder, resources):
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")

    def load(self, folder):
        subprocess.run(["cc", "-shared", "tuned.o", "-pthread", "-o", "tuned.so"], cwd=folder, check=True)
        return ctypes.CDLL(folder / "tuned.so")

    def call(self, library, signature, tensors, out, scalars):
        roles = {"Gemm": ("bias",), "MatMulInteger": ("a_zero", "b_zero")}.get(signature.op, ())
        roles = ("b_scale", "b_zero", "bias") if signature.blocks else roles
        at = {role: ctypes.c_void_p(array.ctypes.data) for role, array in (tensors | {"out": out}).items()}
        run = library.tuned_run_call
        if signature.packed:
            run, packed = library.tuned_packed_run_call, ctypes.c_void_p()
            assert library.tuned_pack_call(at["b"], ctypes.byref(packed)) == 0
            at["b"] = packed
        pointers = [at.get(role) for role in ("a", *("b",) * ("b" in at), *roles, "out")]
        numbers = [(ctypes.c_int64 if name == "k" else ctypes.c_double)(x) for name, x in scalars.items()]
        further = [at[role] for role in signature.inputs if role not in ("a", "b", *roles)]
        assert run(*pointers, *numbers, *further) == 0
        if signature.packed:
            library.tuned_packed_free(packed)


class FromTorch:
    def __init__(self, folder, resources):
        self.load = imported

    def call(self, module, signature, tensors, out, scalars):
        if signature.packed:
            tensors = tensors | {"b": module.pack(tensors["b"], trans_b=signature.trans_b)}
        flags = {"Gemm": ("trans_a", "trans_b", "activation"), "Trilu": ("upper",)}.get(
            signature.operator, ()
        )
        keywords = {"a": "x" if signature.op == "Trilu" else "a", "bias": "c"}
        if signature.op == "MatMulInteger":
            keywords |= {"a_zero": "a_zero_point", "b_zero": "b_zero_point"}
        if blocks := signature.blocks:
            keywords |= {"b_scale": "scales", "b_zero": "zero_points"}
            scalars = {"bits": blocks.bits, "block_size": blocks.size}
        arguments = {keywords.get(role, role): tensor for role, tensor in tensors.items()}
        arguments |= {flag: getattr(signature, flag) for flag in flags}
        assert getattr(module, _NAMES[signature.operator])(**arguments, **scalars, out=out) is out


class FromBrowser:
    _CALL = """async ({ path, method, tensors, options, packed }) => {
      globalThis.device ??= await (await navigator.gpu.requestAdapter()).requestDevice();
      const kernels = await ((globalThis.loaded ??= {})[path] ??= (await import(path)).load({ device }));
      for (const tensor of Object.values(tensors)) tensor.data = Uint8Array.fromBase64(tensor.data);
      const { a, b, ...rest } = tensors, operands = b ? [a, packed ? kernels.pack(b, options) : b] : [a];
      const { data, strides } = await kernels[method](...operands, { ...rest, ...options });
      return { data: new Uint8Array(data.buffer).toBase64(), strides };
    }"""

    def __init__(self, folder, resources):
        (folder / "index.html").write_text('<link rel="icon" href="data:,">')
        self._page, self._errors = resources.enter_context(browser_page())
        self._page.goto(resources.enter_context(served(folder)))

    def load(self, folder):
        return f"./{folder.name}/tuned.js"

    def call(self, path, signature, tensors, out, scalars):
        def described(array):
            layout, data = layout_of(array), base64.b64encode(_memory(array)).decode()
            return {
                "dtype": layout.dtype.name,
                "shape": layout.shape,
                "strides": layout.strides,
                "data": data,
            }

        roles = {"bias": "c", "a_zero": "aZeroPoint", "b_zero": "bZeroPoint"}
        roles = {role: re.sub("_(.)", lambda found: found[1].upper(), role) for role in tensors} | roles
        options = {"transA": signature.trans_a, "transB": signature.trans_b, "upper": signature.upper}
        options |= {"activation": signature.activation} | {name: float(x) for name, x in scalars.items()}
        given = {roles.get(role, role): described(as_numpy(tensor)) for role, tensor in tensors.items()}
        options |= dict(zip(("bits", "blockSize"), signature.blocks or (), strict=False))
        method = _NAMES[signature.operator].replace("_i", "I").replace("_nb", "NB")
        asked = {"path": path, "method": method, "tensors": given, "options": options}
        answer = self._page.evaluate(self._CALL, asked | {"packed": signature.packed})
        assert self._errors == []
        strides = [stride * out.itemsize for stride in answer["strides"]]
        out[...] = np.ndarray(out.shape, out.dtype, base64.b64decode(answer["data"]), 0, strides)
