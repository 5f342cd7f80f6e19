"""Tells Inductor to call `launch` for the fused op as it calls cuBLAS: on a result that it has allocated."""

from typing import Any

from torch._inductor import ir, lowering
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.virtualized import V

from tilewright.torch.direct import launch, site_of
from tilewright.torch.fused import FUSED, Settings


def _lowered(a: Any, b: Any, bias: Any, *rest: Any) -> Any:
    if V.graph.cpp_wrapper or getattr(V.graph, "fx_wrapper", False):  # These can call only ops.
        return lowering.fallback_handler(FUSED, add_to_fallback_set=False)(a, b, bias, *rest)
    given = {"a": a, "b": b, "bias": bias, "residual": rest[-1]}
    tensors = {role: ir.ExternKernel.realize_input(x) for role, x in given.items() if x is not None}
    result = V.graph.current_node.meta["val"]
    site = site_of(Settings(*rest[:-1]), {role: x.get_dtype() for role, x in tensors.items()}, result.device)
    call = ir.ExternKernelOut(
        ir.FallbackKernel.tensor_to_layout(result),
        list(tensors.values()),
        kwargs={"site": site},
        python_kernel_name="extern_kernels.tilewright",
    )
    return ir.TensorBox.create(call)


vars(extern_kernels)["tilewright"] = launch
lowering.add_needs_realized_inputs(FUSED)
lowering.register_lowering(FUSED, type_promotion_kind=None)(_lowered)
