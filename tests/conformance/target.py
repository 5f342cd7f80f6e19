"""A back end under test, and the data and comparisons that the suite shares."""

import random

import ml_dtypes
import numpy as np
import pytest
from array_helpers import as_tensor, copy_into, layout_of

import tilewright as tw
from tilewright.backends import backend_named, find_device
from tilewright.dispatch.arrays import as_numpy
from tilewright.dispatch.dispatcher import DISPATCHER, Dispatcher
from tilewright.dispatch.launcher import Options
from tilewright.measure.calls import bind, with_packed_b
from tilewright.measure.workbench import Workbench, toolkit_for
from tilewright.problem.case import Case
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Signature
from tilewright.reference.sample import Sample

FLOATS = ("float32", "float16", "bfloat16", "float64")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")

_OPERATORS = {
    "gemm": ("Gemm", ("a", "b", "bias")),
    "matmul": ("MatMul", ("a", "b")),
    "matmul_integer": ("MatMulInteger", ("a", "b", "a_zero", "b_zero")),
    "trilu": ("Trilu", ("a",)),
}


class Target:
    functions, extended_gemm = tw, DISPATCHER.extended  # What `call` and `extended` call.

    def __init__(self, name):
        self.name, self.device, self.backend = name, find_device(name), backend_named(name)
        self.holds_tensors = name == "cuda"
        # WGSL has no float64, and lets a device treat subnormal float32 as zero.
        self.lacks = ("float64", "complex64", "complex128", *FLOAT8) if name == "webgpu" else ()
        self.keeps_subnormals = name != "webgpu"

    def native(self, value):
        """A NumPy array as this back end's users would hold it. Anything else stays as it is."""
        if not self.holds_tensors or not isinstance(value, np.ndarray):
            return value
        return as_tensor(value, self.backend.gpu(self.device))

    def call(self, function, *arguments, **options):
        """A public function, from NumPy to NumPy."""
        return as_numpy(
            getattr(self.functions, function)(*map(self.native, arguments), backend=self.name, **options)
        )

    def pack(self, b, **options):
        return self.functions.pack(b, backend=self.name, **options)

    def extended(self, a, b, bias=None, *, activation=None, alpha=1.0, beta=1.0, **addends):
        """The extended Gemm, from NumPy to NumPy."""
        arrays = {role: self.native(x) for role, x in {"a": a, "b": b, "bias": bias, **addends}.items()}
        options = Options("Gemm", self.name, extended=True, activation=activation)
        return as_numpy(self.extended_gemm(options, arrays | {"out": None}, alpha, beta))

    def candidates(self, problem):
        """Of each family that applies, the best-ranked config and one other."""
        families = {}
        for candidate in self.backend.ranked(problem, self.device):
            families.setdefault(candidate.family, []).append(candidate)
        assert families, "no family applies"
        picker = random.Random(repr(problem))
        return [
            c for best, *rest in families.values() for c in (best, *picker.sample(rest, min(len(rest), 1)))
        ]

    def kernels(self, function, *arguments, packed=False, **options):
        """Yields a name and a call for the public function, then for each of `candidates`."""
        op, roles = _OPERATORS[function]
        arguments = [self.native(argument) for argument in arguments]
        layouts = {role: layout_of(x) for role, x in zip(roles, arguments, strict=False) if x is not None}
        static = {key: options[key] for key in ("trans_a", "trans_b", "upper", "precision") if key in options}
        problem = lower(Signature(op, **layouts, **static, packed=packed)).problem
        if packed:
            arguments[1] = tw.pack(arguments[1], trans_b=options.get("trans_b", False), backend=self.name)
        for candidate in (None, *self.candidates(problem)):
            run = getattr(tw if candidate is None else Dispatcher(candidate, self.device), function)
            yield candidate or "default", lambda run=run: run(*arguments, backend=self.name, **options)

    def expect(self, judge, function, *arguments, **options):
        """`judge` asserts on the NumPy result of every one of `kernels`."""
        faults = []
        for name, call in self.kernels(function, *arguments, **options):
            try:
                judge(as_numpy(call()))
            except AssertionError as fault:
                faults.append(f"{name}: {fault}")
        assert not faults, "\n".join(faults)

    def check(self, signature, **values):
        """The product's own check, with its poison and guard bands, on each of `candidates`."""
        case = Case("conformance", signature, **values)
        bench = Workbench(case, self.device)
        trials = [bench.check(candidate) for candidate in self.candidates(case.problem)]
        faults = [f"{trial.candidate}: {trial.reason}" for trial in trials if trial.outcome != "ok"]
        assert not faults, "\n".join(faults)
        if self.name == "cuda" and not self.device.emulated:
            self._check_without_guards(case)

    def _check_without_guards(self, case):
        """On tensors that end where their allocations do, so that a memory checker sees every stray read."""
        signature = case.signature
        sample = Sample(toolkit_for(self.device), case, random=True)
        inputs = {role: _tight(sample.inputs[role], layout) for role, layout in signature.inputs.items()}
        inputs = with_packed_b(Dispatcher(device=self.device), signature, inputs)
        for candidate in self.candidates(case.problem):

            def run(scalars, candidate=candidate):
                out = _tight(sample.out, case.lowered.out)
                copy_into(
                    sample.out, bind(Dispatcher(candidate, self.device), signature, inputs, out, scalars)()
                )

            assert sample.check(run).fault is None, candidate

    def require_memory(self, size):
        if self.backend.free_bytes(self.device) < 2 * size:
            pytest.skip(f"needs {size >> 20} MiB")


def _tight(tensor, layout):
    shift = 0 if layout.aligned else 1
    memory = tensor.as_strided((shift + layout.span,), (1,), tensor.storage_offset() - shift).clone()
    return memory.as_strided(layout.shape, layout.strides, shift)


def data(dtype, *shape, seed=0):
    """Normal floats, or integers over their whole range."""
    generator = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind in "iu":
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(generator.standard_normal(shape)).astype(dtype)


def equal_to(expected):
    def judge(result):
        np.testing.assert_array_equal(result, expected, strict=True)

    return judge


def same_bits_as(expected):
    def judge(result):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        assert result.tobytes() == expected.tobytes(), "the bits differ"

    return judge


def near_product(a, b, c=0.0, alpha=1.0, beta=1.0):
    """A judge for alpha·a·b + beta·c. Infinities and NaNs must be just where float64 has them."""
    dtype, limits = a.dtype, ml_dtypes.finfo(a.dtype)
    a, b, c = (np.asarray(x).astype(np.float64) for x in (a, b, c if beta else 0.0))
    a, b = (a, b) if alpha else (np.zeros_like(a), np.zeros_like(b))
    with np.errstate(all="ignore"):
        expected = np.asarray(alpha * (a @ b) + beta * c)
        magnitude = abs(alpha) * (abs(a) @ abs(b)) + abs(beta * c)
        unit, k = 2.0 ** (-53 if dtype == np.float64 else -24), max(a.shape[-1], 1)
        tolerance = 4 * k**0.5 * unit * magnitude + float(limits.eps) / 2 * abs(expected)
        tolerance = np.asarray(tolerance + k * float(limits.smallest_subnormal))
    finite = np.isfinite(expected)

    def judge(result):
        assert (result.dtype, result.shape) == (dtype, expected.shape)
        result = result.astype(np.float64)
        np.testing.assert_array_equal(result[~finite], expected[~finite])
        excess = abs(result[finite] - expected[finite]) / tolerance[finite]
        assert (excess <= 1).all(), (
            f"{(~(excess <= 1)).sum()} elements are off, by up to {excess.max():.3g} bounds"
        )

    return judge
