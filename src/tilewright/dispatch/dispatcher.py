"""The operators as callers use them.

A warm call probes its arguments' forms, finds their plan with one look-up, and launches. Any other call is
staged: its arguments are checked and converted, and it enters the warm path again with a place to plan for.
Plans exist only for forms that staging leaves alone, so finding one proves that the arguments are valid.
"""

from typing import Any

from tilewright.dispatch import scalars
from tilewright.dispatch.arrays import copy_into, dtype_of, layout_of
from tilewright.dispatch.forms import ABSENT, PROBES
from tilewright.dispatch.place import Place
from tilewright.dispatch.planner import Planner
from tilewright.dispatch.staging import checked_array, checked_out, deliver, is_literal, literal_as
from tilewright.kernel.calling import Array, Packed, Scalar
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.problem.dtypes import PRODUCT_FLOATS, PRODUCT_INTEGERS
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Activation, Layout, Op, Precision, Signature

# The operator, trans_a, trans_b, the precision, the back end, whether it is extended, and the activation.
Options = tuple[Op, bool, bool, Precision, str | None, bool, Activation | None]

# An option that cannot be hashed, or a tensor with no strides. Staging says what is wrong with it.
_NO_FORM = (TypeError, RuntimeError)


class Dispatcher:
    """Given a candidate and a device, every call runs that kernel there; otherwise the best known."""

    def __init__(self, candidate: Candidate | None = None, device: Device | None = None) -> None:
        self._planner = Planner(candidate, device)
        self._plans = self._planner.plans

    def gemm(
        self,
        a: Array,
        b: Array | Packed,
        c: Array | float | None = None,
        *,
        alpha: Scalar = 1.0,
        beta: Scalar = 1.0,
        trans_a: bool = False,
        trans_b: bool = False,
        precision: Precision = "full",
        out: Array | None = None,
        backend: str | None = None,
    ) -> Array:
        """ONNX Gemm: alpha·a·b + beta·c. c broadcasts to the result, and is ignored when beta is 0."""
        options: Options = ("Gemm", trans_a, trans_b, precision, backend, False, None)
        return self._product(options, a, b, c, None, None, alpha, beta, out)

    def fused(
        self,
        a: Array,
        b: Array | Packed,
        c: Array | None = None,
        *,
        alpha: Scalar = 1.0,
        beta: Scalar = 1.0,
        trans_a: bool = False,
        trans_b: bool = False,
        activation: Activation | None = None,
        precision: Precision = "full",
        out: Array | None = None,
        backend: str | None = None,
    ) -> Array:
        """The extended Gemm of `Signature`, which models and Tensile configs need. It is not public."""
        options: Options = ("Gemm", trans_a, trans_b, precision, backend, True, activation)
        return self._product(options, a, b, c, None, None, alpha, beta, out)

    def matmul(
        self,
        a: Array,
        b: Array | Packed,
        *,
        precision: Precision = "full",
        out: Array | None = None,
        backend: str | None = None,
    ) -> Array:
        """ONNX MatMul: the product of floats, with NumPy's rules for batches and vectors."""
        options: Options = ("MatMul", False, False, precision, backend, False, None)
        return self._product(options, a, b, None, None, None, 1.0, 1.0, out)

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
        options: Options = ("MatMulInteger", False, False, "full", backend, False, None)
        return self._product(options, a, b, None, a_zero_point, b_zero_point, 1.0, 1.0, out)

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
        return self._trilu(x, k, upper, out, backend)

    def pack(self, b: Array, *, trans_b: bool = False, backend: str | None = None) -> Packed:
        """Lay out a constant b once. The result holds the transpose, and is accepted wherever b is."""
        b, trans_b = checked_array(b, "b"), _flag(trans_b, "trans_b")
        dtype, allowed = dtype_of(b), (*PRODUCT_FLOATS, *PRODUCT_INTEGERS)
        if dtype not in allowed:
            raise InputError(f"b is {dtype}; pack takes {', '.join(map(str, allowed))}")
        if not b.ndim:
            raise InputError("b is a scalar; pack needs at least one axis")
        place = self._planner.place(backend, {"b": b})
        matrices = place.adopt(b)
        matrices = matrices[:, None] if b.ndim == 1 else matrices.swapaxes(-1, -2) if trans_b else matrices
        shape = tuple(b.shape if b.ndim == 1 else matrices.shape)
        never_read = 0 in matrices.shape[:-2] or matrices.shape[-1] == 0
        with place.selected():
            contents = None if never_read else place.backend.pack(matrices, place.device)
        return Packed(place.device.backend, place.device.index, dtype, shape, trans_b, contents)

    def forget(self) -> None:
        self._planner.forget()

    def _product(
        self,
        options: Options,
        a: Array,
        b: Array,
        c: Array,
        a_zero: Array,
        b_zero: Array,
        alpha: Scalar,
        beta: Scalar,
        out: Array,
        place: Place | None = None,
    ) -> Array:
        # Written out, since a loop over the operands would take as long as a small product.
        try:
            a_form, a_at = PROBES[type(a)](a)
            b_form, b_at = PROBES[type(b)](b)
            c_form, c_at = ABSENT if c is None else PROBES[type(c)](c)
            a_zero_form, a_zero_at = ABSENT if a_zero is None else PROBES[type(a_zero)](a_zero)
            b_zero_form, b_zero_at = ABSENT if b_zero is None else PROBES[type(b_zero)](b_zero)
            out_form, out_at = ABSENT if out is None else PROBES[type(out)](out)
            key = (options, a_form, b_form, c_form, a_zero_form, b_zero_form, out_form)
            plan = self._plans.get(key)
        except _NO_FORM:
            if place is not None:
                raise
            plan = None
        if plan is None:
            if place is None:
                return self._stage_product(options, a, b, (c, a_zero, b_zero), alpha, beta, out)
            plan = self._planner.plan(key, _signature(options, a, b, c, a_zero, b_zero, out), place)

        if type(alpha) is not float:
            alpha = scalars.factor(alpha, "alpha", plan.place, out)
        if type(beta) is not float:
            beta = scalars.factor(beta, "beta", plan.place, out)
        if out is None:
            out = plan.allocate()
        else:
            if plan.place.torch_device is None and not out.flags.writeable:
                raise InputError("out is read-only")
            out_span, a_span, b_span, c_span, a_zero_span, b_zero_span = plan.spans
            if (
                -out_span < out_at - a_at < a_span
                or (b_span and -out_span < out_at - b_at < b_span)
                or (c_span and -out_span < out_at - c_at < c_span)
                or (a_zero_span and -out_span < out_at - a_zero_at < a_zero_span)
                or (b_zero_span and -out_span < out_at - b_zero_at < b_zero_span)
            ):
                copy_into(out, self._product(options, a, b, c, a_zero, b_zero, alpha, beta, None, plan.place))
                return out
        plan.kernel(a, b.contents if plan.packed else b, out, c, a_zero, b_zero, alpha, beta)
        return out

    def _stage_product(
        self, options: Options, a: Any, b: Any, extras: tuple[Any, ...], alpha: Scalar, beta: Scalar, out: Any
    ) -> Array:
        op, trans_a, trans_b, precision, backend, extended, activation = options
        if not (isinstance(precision, str) and precision in ("full", "tf32")):
            raise InputError(f"precision is 'full' or 'tf32', not {precision!r}")
        trans_a, trans_b = _flag(trans_a, "trans_a"), _flag(trans_b, "trans_b")
        options = (op, trans_a, trans_b, precision, backend, extended, activation)
        packed = b if isinstance(b, Packed) else None
        given = dict(zip(("c", "a_zero_point", "b_zero_point"), extras, strict=True))
        arrays = {"a": checked_array(a, "a")} | ({} if packed else {"b": checked_array(b, "b")})
        arrays |= {
            name: checked_array(x, name) for name, x in given.items() if not (x is None or is_literal(x))
        }
        target = None if out is None else checked_out(out)
        place = self._planner.place(backend, arrays if out is None else arrays | {"out": target}, packed)

        staged = {name: place.adopt(x) for name, x in arrays.items()}
        a_type, b_type = dtype_of(staged["a"]), packed.dtype if packed else dtype_of(staged["b"])
        for name, x in given.items():
            if x is not None and name not in staged:
                staged[name] = place.constant(
                    literal_as(x, b_type if name == "b_zero_point" else a_type, name)
                )
        c, a_zero, b_zero = map(staged.get, given)

        def run(into: Array) -> Array:
            a, b = staged["a"], packed or staged["b"]
            return self._product(options, a, b, c, a_zero, b_zero, alpha, beta, into, place)

        result = deliver(run, place, arrays["a"], target)
        return result if out is None else out

    def _trilu(
        self, x: Array, k: Scalar, upper: bool, out: Array, backend: str | None, place: Place | None = None
    ) -> Array:
        try:
            x_form, x_at = PROBES[type(x)](x)
            out_form, out_at = ABSENT if out is None else PROBES[type(out)](out)
            key = (upper, backend, x_form, out_form)
            plan = self._plans.get(key)
        except _NO_FORM:
            if place is not None:
                raise
            plan = None
        if plan is None:
            if place is None:
                return self._stage_trilu(x, k, _flag(upper, "upper"), out, backend)
            signature = Signature("Trilu", layout_of(x), out=_layout(out), upper=upper)
            plan = self._planner.plan(key, signature, place)

        if type(k) is not int:
            k = scalars.diagonal(k, plan.place, out)
        if out is None:
            out = plan.allocate()
        elif plan.place.torch_device is None and not out.flags.writeable:
            raise InputError("out is read-only")
        elif -plan.spans[0] < out_at - x_at < plan.spans[1]:
            copy_into(out, self._trilu(x, k, upper, None, backend, plan.place))
            return out
        plan.kernel(x, out, k)
        return out

    def _stage_trilu(self, x: Any, k: Scalar, upper: bool, out: Any, backend: str | None) -> Array:
        x, target = checked_array(x, "x"), None if out is None else checked_out(out)
        place = self._planner.place(backend, {"x": x} if out is None else {"x": x, "out": target})
        staged = place.adopt(x)
        result = deliver(lambda into: self._trilu(staged, k, upper, into, backend, place), place, x, target)
        return result if out is None else out


def _signature(
    options: Options, a: Array, b: Array, c: Array, a_zero: Array, b_zero: Array, out: Array
) -> Signature:
    op, trans_a, trans_b, precision, _, extended, activation = options
    packed = isinstance(b, Packed)
    if packed and trans_b and not b.trans_b:
        raise InputError("trans_b=True, but b was packed without it; use pack(b, trans_b=True)")
    return Signature(
        op,
        layout_of(a),
        Layout.dense(b.dtype, b.shape) if packed else layout_of(b),
        bias=_layout(c),
        a_zero=_layout(a_zero),
        b_zero=_layout(b_zero),
        out=_layout(out),
        trans_a=trans_a,
        trans_b=trans_b and not packed,
        precision=precision,
        packed=packed,
        extended=extended,
        activation=activation,
    )


def _layout(array: Array | None) -> Layout | None:
    return None if array is None else layout_of(array)


def _flag(value: Any, name: str) -> bool:
    if getattr(value, "ndim", 0) or value not in (False, True):
        raise InputError(f"{name} is True or False, not {value!r}")
    return bool(value)


# Behind the public functions.
DISPATCHER = Dispatcher()


def forget_choices() -> None:
    """Later calls consult the library again."""
    DISPATCHER.forget()
