"""The peer on `webgpu`: ONNX Runtime's WebGPU provider, on device operands and a captured graph."""

from collections.abc import Sequence
from functools import cache, partial
from time import perf_counter
from typing import Any

import numpy as np

from tilewright.kernel.absent_peer import absent_peer
from tilewright.kernel.calling import Array
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import OperandSet, Peer
from tilewright.kernel.onnx_peer import inputs_read, lacking_parts, operator_node, serialized
from tilewright.problem.case import Case
from tilewright.problem.signature import Layout

_NAME = "ONNX Runtime WebGPU"
_TRILU_TYPES = ("float32", "float16")


def webgpu_peers(case: Case, device: Device) -> list[Peer]:
    """The provider picks the best adapter itself, and has no MatMulInteger."""
    signature = case.signature
    if parts := lacking_parts(case):
        return [absent_peer(_NAME, parts)]
    lacking = (
        signature.is_integer
        or signature.a.dtype.name == "bfloat16"
        or signature.activation is not None
        or signature.late_addends
        or case.lowered.out.dtype != signature.a.dtype
        or (signature.op == "Trilu" and signature.a.dtype.name not in _TRILU_TYPES)
        or (signature.operator == "Gemm" and any(len(x.shape) != 2 for x in (signature.a, signature.b) if x))
    )
    if lacking or device.index != 0 or _provider() is None:
        return []
    return [Peer(_NAME, partial(PeerCall, case))]


class PeerCall:
    def __init__(self, case: Case, operands: OperandSet) -> None:
        self.case, self.operands = case, operands

    def __call__(self) -> Array:
        return PeerReplay([self]).first_result()


class PeerReplay:
    """A graph with one node for each set of operands."""

    def __init__(self, calls: Sequence[PeerCall]) -> None:
        import onnxruntime

        case = calls[0].case
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        options.add_provider_for_devices([_provider()], {"enableGraphCapture": "1", "preserveDevice": "1"})
        self._session = onnxruntime.InferenceSession(_model(case, len(calls)), options)
        self._binding = self._session.io_binding()
        self._values: list[Any] = []  # The binding does not keep them alive.
        for index, call in enumerate(calls):
            for role in inputs_read(case):
                array = call.operands.inputs[role]
                value = self._on_device(array.shape, array.dtype)
                value.update_inplace(np.ascontiguousarray(array).reshape(array.shape))
                self._binding.bind_ortvalue_input(f"{role}{index}", value)
            out = call.operands.out
            self._binding.bind_ortvalue_output(f"out{index}", self._on_device(out.shape, out.dtype))
        self._marker = self._on_device((4,), np.dtype(np.float32))
        self._session.run_with_iobinding(self._binding)
        self._marker.numpy()

    def first_result(self) -> Array:
        return self._binding.copy_outputs_to_cpu()[0]

    def clocked_us(self, passes: int) -> float:
        # The public method looks at every binding again, which would take longer than small products do.
        run, binding = self._session._sess.run_with_iobinding, self._binding._iobinding
        start = perf_counter()
        for _ in range(passes):
            run(binding, None)
        self._marker.numpy()  # Reading anything back waits for the queue.
        return 1e6 * (perf_counter() - start)

    def _on_device(self, shape: tuple[int, ...], dtype: Any) -> Any:
        self._values.append(
            self._session.create_ortvalue_from_shape_and_type(list(shape), dtype.type, "webgpu")
        )
        return self._values[-1]


@cache
def _provider() -> Any:
    """None if it is not installed, or sees no GPU."""
    import onnxruntime

    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError:
        return None
    onnxruntime.set_default_logger_severity(3)
    if not any(device.ep_name == plugin.get_ep_name() for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    return next(
        (device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()), None
    )


def _model(case: Case, count: int) -> Any:
    from onnx import helper

    def described(name: str, layout: Layout) -> Any:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(layout.dtype.name))
        return helper.make_tensor_value_info(name, element, layout.shape)

    nodes, inputs, outputs, layouts = [], [], [], inputs_read(case)
    for index in range(count):
        nodes.append(operator_node(case, {role: f"{role}{index}" for role in layouts}, f"out{index}"))
        inputs += [described(f"{role}{index}", layout) for role, layout in layouts.items()]
        outputs.append(described(f"out{index}", case.lowered.out))
    return serialized(case, nodes, inputs, outputs)
