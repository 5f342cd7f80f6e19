"""`pack`: the preparing pass, run once for a constant B. Its layout is the same on every GPU."""

from tilewright.backends.cuda.codegen.factors import PackedForms, given_factor, packed_forms
from tilewright.backends.cuda.codegen.preparation import prepare_launch
from tilewright.backends.cuda.codegen.program import Program
from tilewright.kernel.device import Device
from tilewright.problem.problem import Operand
from tilewright.problem.signature import Layout


def packing(matrices: Layout, device: Device) -> tuple[Program, PackedForms]:
    """The program that reads [count, K, N] from the buffer `source`, and what it writes to `b`."""
    (count, k, n), (step, row_stride, column_stride) = matrices.shape, matrices.strides
    steps = (max(step, 1),) if count > 1 else ()
    operand = Operand(matrices.dtype, steps, column_stride, row_stride, matrices.aligned)
    given, extents = given_factor("source", operand, n, k), (count,) * len(steps)
    forms = packed_forms(given, extents, k)
    written = filter(None, (forms.plain, forms.split))
    return Program(tuple(prepare_launch({"b": (given, form)}, extents, k, device) for form in written)), forms
