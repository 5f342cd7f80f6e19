"""What is worked out once for calls of one kind, and how it carries over to another row count."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, NamedTuple

from tilewright.backends import backend_named
from tilewright.dispatch import scalars
from tilewright.dispatch.arrays import view_of
from tilewright.dispatch.row_ranges import RowRanges
from tilewright.dispatch.view import ArrayLibrary, View
from tilewright.kernel.calling import Array, Held, Kernel, Packed, Scalar
from tilewright.kernel.device import Device
from tilewright.problem.errors import InputError
from tilewright.problem.lowering import Lowered, lower
from tilewright.problem.problem import Gemm, Operand
from tilewright.problem.signature import Layout, Signature

OWN_CHOICES = 4  # A program with no more row counts than this gets the best kernel for each.


@dataclass(slots=True)
class Prepared:
    kernel: Kernel
    allocate: Callable[[], Array]
    address: Callable[[Array], int]  # Of the result.
    claim: Callable[[Array], None]
    out_bytes: int
    input_bytes: tuple[tuple[str, int], ...]  # By role. With these, a call detects overlap.
    plain_scalar: Any  # The type that needs no conversion.
    convert: Callable[[Scalar, str], complex | View]

    def scalar(self, value: Scalar, name: str, out_address: int) -> complex | Held:
        number = self.convert(value, name)
        if not isinstance(number, View):
            return number
        if 0 <= number.address - out_address < self.out_bytes:
            number = view_of(number.library.copy(number))
        return Held(number.address, number.dtype, number.array)


class CallKind(NamedTuple):
    signature: Signature
    lowered: Lowered
    library: ArrayLibrary  # Of the result.
    gpu: int | None

    @classmethod
    def of(cls, settings: dict[str, Any], arrays: Mapping[str, Any]) -> "CallKind":
        """`settings` are the signature's fields that are not layouts."""
        packed = b if isinstance(b := arrays.get("b"), Packed) else None
        if packed and settings["trans_b"] and not packed.trans_b:
            raise InputError("trans_b=True, but b was packed without it; use pack(b, trans_b=True)")
        views = {role: view_of(x) for role, x in arrays.items() if x is not None and x is not packed}
        layouts: dict[str, Any] = {role: view.layout for role, view in views.items()}
        if packed:
            settings = settings | {
                "b": Layout.dense(packed.dtype, packed.shape),
                "packed": True,
                "trans_b": False,
            }
        signature = Signature(**settings | layouts)
        return cls(signature, lower(signature), views.get("out", views["a"]).library, views["a"].gpu)

    def prepared(self, kernel: Kernel, device: Device) -> Prepared:
        signature, library = self.signature, self.library
        layouts = {role: x for role, x in signature.inputs.items() if not (role == "b" and signature.packed)}
        plain, convert = scalars.conversion(signature)
        return Prepared(
            kernel,
            library.allocator(self.lowered.out.dtype, self.lowered.out.shape, self.gpu),
            library.address,
            library.claim,
            signature.out.span * signature.out.dtype.size if signature.out else 0,
            tuple((role, x.span * x.dtype.size) for role, x in layouts.items() if x.span),
            plain,
            partial(convert, gpu=self.gpu, holds=backend_named(device.backend).takes_tensors),
        )


class AnyRows:
    """A kind of call that `grows_by_rows`."""

    def __init__(self, kind: CallKind, first: Prepared, device: Device) -> None:
        problem = kind.lowered.problem
        assert isinstance(problem, Gemm)
        self.own_choices = 0
        self._kind, self._first, self._problem = kind, first, problem
        self._ranges = RowRanges(problem, device)
        self._row_bytes = {role: _bytes_per_row(x, problem) for role, x in problem.by_row.items()}

    def prepared(self, axes: tuple[int, ...]) -> Prepared | None:
        """For an A with these axes before its last."""
        if self.own_choices < OWN_CHOICES or (kernel := self._ranges.kernel(rows := prod(axes))) is None:
            return None
        kind, first, more, row_bytes = self._kind, self._first, rows - self._problem.m, self._row_bytes
        dtype, shape = kind.lowered.out.dtype, kind.lowered.out.shape
        return Prepared(
            kernel,
            kind.library.allocator(dtype, (*shape[: -1 - len(axes)], *axes, shape[-1]), kind.gpu),
            first.address,
            first.claim,
            first.out_bytes and first.out_bytes + more * row_bytes["out"],
            tuple([(role, span + more * row_bytes.get(role, 0)) for role, span in first.input_bytes]),
            first.plain_scalar,
            first.convert,
        )


def _bytes_per_row(operand: Operand, problem: Gemm) -> int:
    """By which its span grows."""
    matrices = sum((extent - 1) * s for extent, s in zip(problem.batch, operand.batch_strides, strict=True))
    return operand.dtype.size * (operand.row_stride + matrices // problem.m)
