"""One size of one problem as a case.

A column-major matrix is the row-major array of its transpose. So the case is Dᵀ = op(B)ᵀ·op(A)ᵀ on the very
same memory: its `a` is Tensile's B, and its `b` is Tensile's A.
"""

import math
import zlib
from dataclasses import dataclass
from typing import Any

from tilewright.formats.loaded import Refused
from tilewright.formats.tensile.client import Client
from tilewright.formats.tensile.elements import ELEMENTS
from tilewright.formats.tensile.fusion import ACTIVATIONS
from tilewright.formats.tensile.problem_type import ProblemType
from tilewright.formats.tensile.sizes import Size, Strides
from tilewright.formats.tensile.space import GroupSpace, SizeSpace
from tilewright.problem.case import Case, Cycle, Fill, Origin
from tilewright.problem.dtypes import DTYPES
from tilewright.problem.epilogue import ARITIES
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Layout, Role, Signature

_TENSORS = "DCAB"  # The order of leading dimensions.
# The end of each tensor's DataInitType key.
_NAMES: dict[Role, str] = {
    **{"a": "B", "b": "A", "bias": "C", "bias_vector": "Bias", "scale_vector": "ScaleAlphaVec"},
    **{"scale_a": "ScaleB", "scale_b": "ScaleA", "scale_c": "ScaleC", "scale_out": "ScaleD"},
}


@dataclass(frozen=True)
class TensileOrigin(Origin):
    problem: ProblemType
    size: Size

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.size.m, self.size.n, self.size.k

    @property
    def transposes(self) -> tuple[bool, bool]:
        return self.problem.transpose_a, self.problem.transpose_b


def normalised(problem: ProblemType, size: Size) -> Size:
    """With its leading dimensions raised to the least that fits, so that equal sizes compare equal."""
    return size._replace(leading=tuple(map(max, size.leading, _least_leading(problem, size))))


def has_plain_leading(problem: ProblemType, size: Size) -> bool:
    return size.leading == _least_leading(problem, size)


def name_of(problem: ProblemType, size: Size) -> str:
    """Of a normalised size."""
    name = f"{problem.name}_{size.m}x{size.n}x{f'{size.batch}x' * problem.batched}{size.k}"
    if not has_plain_leading(problem, size):
        name += "_ld" + "-".join(map(str, size.leading))
    if size.strides != Size(0, 0, 0, 0).strides:
        name += f"_strides{zlib.crc32(str(size.strides).encode()) % 0x10000:04x}"
    return name


def refusal_of(problem: ProblemType, size: Size | None, source: str) -> Refused:
    assert problem.unsupported is not None
    name = problem.name if size is None else name_of(problem, size)
    m, n, batch, k = (size or Size(0, 0, 0, 0))[:4]
    operator = "Gemm" if problem.is_gemm else problem.operation
    return Refused(name, operator, ELEMENTS[problem.data], batch, m, n, k, problem.unsupported, source)


def case_of(
    problem: ProblemType, size: Size, groups: tuple[GroupSpace, ...], client: Client, source: str
) -> Case:
    name = name_of(problem, size)
    layouts = {tensor: _layout(problem, size, client, tensor) for tensor in _TENSORS}
    if _overlaps(layouts["D"]):
        raise InputError(f"{name}: the strides of D put several of its elements at one address")
    adds_c = problem.use_beta and client.beta != 0
    signature = Signature(
        "Gemm",
        layouts["B"],
        layouts["A"],
        layouts["C"] if adds_c else None,
        out=layouts["D"],
        trans_a=problem.transpose_b,
        trans_b=problem.transpose_a,
        extended=True,
        conjugate_a=problem.conjugate_b,
        conjugate_b=problem.conjugate_a,
        **_activation(problem, client),
        **_fused_layouts(problem, size, adds_c),
    )
    fills: dict[Role, Fill] = {
        role: Cycle((constant,))
        for role in signature.inputs
        if (constant := client.constants[_NAMES[role]]) is not None
        and (math.isfinite(constant) or not problem.is_integer)
    }
    return Case(
        *(name, signature, fills, client.alpha, client.beta if adds_c else 0.0),
        source=source,
        origin=TensileOrigin(problem, size),
        tilings=SizeSpace(groups, (size.m, size.n, size.k)),
    )


def _activation(problem: ProblemType, client: Client) -> dict[str, Any]:
    if (activation := ACTIVATIONS[problem.fusion.activation]) is None:
        return {}
    arguments = client.activation_arguments[: (count := ARITIES[activation])]
    if len(arguments) < count:
        raise InputError(f"DataInitValueActivationArgs: {problem.fusion.activation} takes {count} numbers")
    arguments = tuple(map(int, arguments)) if problem.fusion.compute == "i" else arguments
    return {"activation": activation, "activation_arguments": arguments}


def _fused_layouts(problem: ProblemType, size: Size, adds_c: bool) -> dict[Role, Any]:
    fusion, along_m, along_n = problem.fusion, (size.m,), (size.n, 1)
    line = along_n if fusion.along_n else along_m
    shapes: dict[Role, tuple[int, ...]] = {"scale_vector": line} if fusion.alpha_vector else {}
    if fusion.scale_ab:
        is_vector = fusion.scale_ab == "Vector"
        shapes |= {"scale_a": along_n if is_vector else (), "scale_b": along_m if is_vector else ()}
    if fusion.scale_cd:
        shapes |= {"scale_c": (), "scale_out": ()} if adds_c else {"scale_out": ()}
    layouts = {role: Layout.dense(DTYPES[ELEMENTS[fusion.compute]], shape) for role, shape in shapes.items()}
    if fusion.bias:
        layouts["bias_vector"] = bias = Layout.dense(DTYPES[ELEMENTS[fusion.bias]], line)
        if size.batch > 1 and (stride := fusion.bias_batch_stride):
            if 0 < stride < line[0]:
                raise InputError(f"SetConstStrideBias: a stride of {stride} is below the bias's {line[0]}")
            shape = (size.batch, *line) if fusion.along_n else (size.batch, 1, *line)
            layouts["bias_vector"] = Layout(bias.dtype, shape, (max(stride, line[0]), 1, 1))
    return layouts


def _indices(problem: ProblemType, tensor: str) -> tuple[int, int]:
    """A matrix's two places in a size, the fastest first."""
    if tensor == "A":
        return (3, 0) if problem.transpose_a else (0, 3)
    if tensor == "B":
        return (1, 3) if problem.transpose_b else (3, 1)
    return 0, 1


def _least_leading(problem: ProblemType, size: Size) -> tuple[int, ...]:
    return (
        size.m,
        size.m,
        size.k if problem.transpose_a else size.m,
        size.n if problem.transpose_b else size.k,
    )


def _strides(problem: ProblemType, size: Size, client: Client, tensor: str) -> Strides:
    place, indices = _TENSORS.index(tensor), (*_indices(problem, tensor), 2)
    given = list(size.strides[place])
    fixed = {"A": problem.fixed_strides_a, "B": problem.fixed_strides_b}.get(tensor, ())
    for index, stride in fixed:
        index += index == 2 and not problem.batched  # Without a batch, K is index 2.
        if index not in indices or stride < 0:
            raise InputError(
                f"SetConstStride{tensor}: {tensor} cannot have a stride of {stride} at index {index}"
            )
        given[indices.index(index)] = stride
    fast, slow = (size[:4][index] for index in indices[:2])
    element = 1 if given[0] < 0 else given[0]
    leading = max(size.leading[place], element * fast) if given[1] < 0 else given[1]
    batch = client.batch_strides.get(tensor, max(leading, 1) * slow if given[2] < 0 else given[2])
    return element, leading, batch


def _layout(problem: ProblemType, size: Size, client: Client, tensor: str) -> Layout:
    indices, pack = _indices(problem, tensor), problem.pack if tensor in "AB" else 1
    fast, slow = (size[:4][index] * (pack if index == 3 else 1) for index in indices)
    element, leading, batch = _strides(problem, size, client, tensor)
    shape, strides = (
        (size.batch, slow, fast),
        (batch * pack, leading * (pack if indices[0] == 3 else 1), element),
    )
    elements = dict(zip("AB", problem.stored or (problem.data,) * 2, strict=True))
    dtype = DTYPES[ELEMENTS[elements.get(tensor, problem.destination)]]
    return Layout(dtype, shape[1:], strides[1:]) if size.batch == 1 else Layout(dtype, shape, strides)


def _overlaps(layout: Layout) -> bool:
    reach = 1
    for stride, extent in sorted(zip(layout.strides, layout.shape, strict=True)):
        if extent > 1 and stride < reach:
            return 0 not in layout.shape
        reach += stride * max(extent - 1, 0)
    return False
