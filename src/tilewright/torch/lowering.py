"""Tells Inductor to call `launch` for our ops as it calls cuBLAS: on a result that it has allocated."""

from functools import partial
from typing import Any

from torch._inductor import ir, lowering
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.virtualized import V

from tilewright.torch.direct import launch, site_of
from tilewright.torch.fused import FUSED, SCALED, Settings, scaled_call


def _lowered(op: Any, *arguments: Any) -> Any:
    if V.graph.cpp_wrapper or getattr(V.graph, "fx_wrapper", False):  # These can call only ops.
        return lowering.fallback_handler(op, add_to_fallback_set=False)(*arguments)
    if op is SCALED:
        given, settings = scaled_call(*arguments)
    else:
        a, b, bias, *rest, residual = arguments
        given, settings = {"a": a, "b": b, "bias": bias, "residual": residual}, Settings(*rest)
    tensors = {role: ir.ExternKernel.realize_input(x) for role, x in given.items() if x is not None}
    result = V.graph.current_node.meta["val"]
    call = ir.ExternKernelOut(
        ir.FallbackKernel.tensor_to_layout(result),
        list(tensors.values()),
        kwargs={"site": site_of(settings, {role: x.get_dtype() for role, x in tensors.items()}, result)},
        python_kernel_name="extern_kernels.tilewright",
    )
    return ir.TensorBox.create(call)


vars(extern_kernels)["tilewright"] = launch
for _op in (FUSED, SCALED):
    lowering.add_needs_realized_inputs(_op)
    lowering.register_lowering(_op, type_promotion_kind=None)(partial(_lowered, _op))
