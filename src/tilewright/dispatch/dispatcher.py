"""The operators as callers use them."""

from typing import Any

import numpy as np

from tilewright.dispatch.arrays import is_tensor
from tilewright.dispatch.launcher import LAUNCHER, Launcher, Options
from tilewright.dispatch.quantised import QUANTISED, NBits, Scaled, spread
from tilewright.dispatch.quantising import pack_quantised
from tilewright.dispatch.result_type import with_result_type
from tilewright.dispatch.staging import as_array, is_on_a_gpu
from tilewright.kernel.calling import Array, Packed, Scalar
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.problem.signature import Precision
from tilewright.problem.type_rules import asked_precision


class Dispatcher:
    """Given a candidate and a device, every call runs that kernel there; otherwise the best known."""

    def __init__(self, candidate: Candidate | None = None, device: Device | None = None) -> None:
        self._launcher = LAUNCHER if device is None else Launcher(candidate, device)

    def gemm(
        self,
        a: Array | Scaled,
        b: Array | Packed | NBits | Scaled,
        c: Array | float | None = None,
        *,
        alpha: Scalar = 1.0,
        beta: Scalar = 1.0,
        trans_a: bool = False,
        trans_b: bool = False,
        precision: Precision = "full",
        out: Array | None = None,
        backend: str | None = None,
        out_dtype: Any = None,
        batch_invariant: bool = False,
    ) -> Array:
        """ONNX Gemm: alpha·a·b + beta·c. c broadcasts to the result, and is ignored when beta is 0."""
        precision = asked_precision(precision, batch_invariant)
        options: tuple[Any, ...] = ("Gemm", backend, trans_a, trans_b, True, precision)
        arrays = {"a": a, "b": b, "out": out} if c is None else {"a": a, "b": b, "bias": c, "out": out}
        if out_dtype is not None:
            options, arrays = with_result_type(options, arrays, out_dtype)
        return self.run(options, arrays, {"alpha": alpha, "beta": beta})

    def extended(
        self, options: Options, arrays: dict[str, Any], alpha: Scalar = 1.0, beta: Scalar = 1.0
    ) -> Array:
        """The extended Gemm of `Signature`, which models and Tensile configs need. It is not public."""
        return self._launcher.run(options, arrays, {"alpha": alpha, "beta": beta})

    def matmul(
        self,
        a: Array | Scaled,
        b: Array | Packed | NBits | Scaled,
        *,
        precision: Precision = "full",
        out: Array | None = None,
        backend: str | None = None,
        out_dtype: Any = None,
        batch_invariant: bool = False,
    ) -> Array:
        """ONNX MatMul: the product of floats, with NumPy's rules for batches and vectors."""
        precision = asked_precision(precision, batch_invariant)
        options: tuple[Any, ...] = ("MatMul", backend, False, False, True, precision)
        arrays = {"a": a, "b": b, "out": out}
        if out_dtype is not None:
            options, arrays = with_result_type(options, arrays, out_dtype)
        return self.run(options, arrays, {})

    def grouped_matmul(
        self,
        a: Array | Scaled,
        b: Array | Scaled,
        offsets: Array,
        *,
        precision: Precision = "full",
        out: Array | None = None,
        backend: str | None = None,
        out_dtype: Any = None,
        batch_invariant: bool = False,
    ) -> Array:
        """Each matrix of b multiplies one group of a's rows, up to its offset. Later rows give zeros."""
        precision = asked_precision(precision, batch_invariant)
        options: tuple[Any, ...] = ("Gemm", backend, False, False, True, precision, True)
        arrays = {"a": a, "b": b, "offsets": as_array(offsets, "offsets"), "out": out}
        if out_dtype is not None:
            options, arrays = with_result_type(options, arrays, out_dtype)
        return self.run(options, arrays, {})

    def matmul_integer(
        self,
        a: Array,
        b: Array | Packed,
        a_zero_point: Array | int | None = None,
        b_zero_point: Array | int | None = None,
        *,
        out: Array | None = None,
        backend: str | None = None,
    ) -> Array:
        """ONNX MatMulInteger: (a − a_zero_point)·(b − b_zero_point) of 8-bit integers, in int32."""
        arrays = {"a": a, "b": b, "a_zero": a_zero_point, "b_zero": b_zero_point, "out": out}
        return self.run(("MatMulInteger", backend), arrays, {})

    def trilu(
        self,
        x: Array,
        k: Scalar = 0,
        *,
        upper: bool = True,
        out: Array | None = None,
        backend: str | None = None,
    ) -> Array:
        """ONNX Trilu: keep the elements on and above (or below) diagonal k, and make the others zero."""
        options = ("Trilu", backend, False, False, upper)
        return self.run(options, {"a": x, "out": out}, {"diagonal": k})

    def pack(self, b: Array | NBits | Scaled, *, trans_b: bool = False, backend: str | None = None) -> Packed:
        """Lay out a constant b once. The result holds the transpose, and is accepted wherever b is."""
        if isinstance(b, NBits | Scaled):
            return pack_quantised(self._launcher, b, trans_b, backend)
        return self._launcher.pack(b, trans_b, backend)

    def run(self, options: tuple[Any, ...], arrays: dict[str, Any], numbers: dict[str, Any]) -> Array:
        """The result is of the first argument's kind, and only a tensor can keep to PyTorch's rules."""
        if type(a := arrays["a"]) in QUANTISED or type(arrays.get("b")) in QUANTISED:
            options, arrays = spread(options, arrays)
            a = arrays["a"]
        if type(a) is np.ndarray:
            return self._launcher.run_numpy(options, arrays, numbers)
        if not is_tensor(a):
            if not is_on_a_gpu(a):
                return self._launcher.run(options, arrays, numbers)
            arrays["a"] = as_array(a, "a")
        import tilewright.dispatch.torch.routing as routing

        if routing.is_plain(*arrays.values(), *numbers.values()):
            return self._launcher.run(options, arrays, numbers)
        return routing.through_ops(options, arrays, numbers)


# Behind the public functions.
DISPATCHER = Dispatcher()


def forget_choices() -> None:
    """Later calls consult the library again."""
    LAUNCHER.forget()
