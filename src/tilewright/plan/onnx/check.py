"""The end-to-end check of a plan: its kernels run the model, inside ONNX's reference evaluator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.kernel.calling import Array
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.measure.calls import bind, with_packed_b
from tilewright.plan.model import OnnxGraph
from tilewright.plan.onnx.model import load_onnx
from tilewright.plan.onnx.shapes import Tensor, evaluate_node
from tilewright.problem.case import Case
from tilewright.problem.errors import TilewrightError
from tilewright.problem.signature import ONNX_INPUTS, Signature
from tilewright.reference.operators import Inputs
from tilewright.reference.sample import Scalars, expected_of
from tilewright.reference.toolkit import HostToolkit

_COMPLETE_OPSET = 21


@dataclass
class PlannedRun:
    outputs: dict[str, Array] = field(default_factory=dict)
    checked: int = 0  # Calls of our kernels, each compared with the reference on the model's own data.
    faults: dict[int, str] = field(default_factory=dict)  # By the operator's place in the plan.


def seeded_inputs(inputs: Mapping[str, Tensor]) -> dict[str, Array]:
    """Integers are 0 or 1, which any table of tokens, types or positions has, and masks are all ones."""
    random, feeds = np.random.default_rng(0), {}
    for name, tensor in inputs.items():
        dtype = helper.tensor_dtype_to_np_dtype(tensor.element)
        if tensor.values is not None or "mask" in name:
            feeds[name] = np.ones(tensor.shape, dtype) if tensor.values is None else tensor.values
        elif dtype.kind in "iub":
            bounds = (0, 256) if dtype.itemsize == 1 and dtype.kind != "b" else (0, 2)
            feeds[name] = random.integers(*bounds, tensor.shape).astype(dtype)
        else:
            feeds[name] = random.standard_normal(tensor.shape).astype(dtype)
    return feeds


def runnable(graph: OnnxGraph) -> onnx.ModelProto:
    """The model with its weights. The evaluator lacks the older versions of some operators."""
    model = load_onnx(graph.path, weights=True)
    try:
        ReferenceEvaluator(model)
    except (RuntimeError, NotImplementedError):
        if max(entry.version for entry in model.opset_import) >= _COMPLETE_OPSET:
            raise
        return onnx.version_converter.convert_version(model, _COMPLETE_OPSET)
    return model


def reference_outputs(model: onnx.ModelProto, feeds: Mapping[str, Array]) -> dict[str, Array]:
    return _outputs(ReferenceEvaluator(model), feeds)


def largest_difference(ours: Mapping[str, Array], reference: Mapping[str, Array]) -> float:
    """The largest relative Frobenius error of an output, where the reference is finite."""
    errors = [0.0]
    for name, wanted in reference.items():
        if isinstance(wanted, np.ndarray) and wanted.dtype.kind not in "OSU":
            exact, got = wanted.astype(np.float64), ours[name].astype(np.float64)
            finite = np.isfinite(exact)
            distance = np.linalg.norm(got[finite] - exact[finite]) if got.shape == exact.shape else np.inf
            errors.append(float(distance / (np.linalg.norm(exact[finite]) or 1)))
    return float(np.max(errors))


def run_with_kernels(
    model: onnx.ModelProto,
    graph: OnnxGraph,
    operators: Sequence[Case],
    kernels: Sequence[Candidate | None],
    device: Device,
    feeds: Mapping[str, Array],
) -> PlannedRun:
    """An operator with no kernel is left to the evaluator."""
    run, dispatchers = PlannedRun(), {kernel: Dispatcher(kernel, device) for kernel in set(kernels) if kernel}
    places = {result: place for place, result in enumerate(graph.results) if kernels[place]}

    def planned(place: int, node: onnx.NodeProto, arrays: Sequence[Array]) -> Array:
        case, kernel = operators[place], kernels[place]
        assert kernel is not None
        given = dict(zip(ONNX_INPUTS[case.signature.op], arrays, strict=False))
        # The plan's kernels were made for dense, aligned operands, and the evaluator passes views.
        inputs = {role: np.array(given[role], order="C") for role in case.signature.inputs}
        has_k = node.op_type == "Trilu" and len(arrays) > 1 and arrays[1] is not None
        scalars = Scalars(case.alpha, case.beta, int(arrays[1].item()) if has_k else 0)
        operands = with_packed_b(dispatchers[kernel], case.signature, inputs)
        result = bind(dispatchers[kernel], case.signature, operands, None, scalars)()
        run.checked += 1
        if fault := _fault_in(result, case.signature, inputs, scalars):
            run.faults.setdefault(place, fault)
        return result

    def plugged(op_type: str) -> type[OpRun]:
        def _run(self: Any, *arrays: Array, **_: Any) -> tuple[Array, ...]:
            node = self.onnx_node
            if (place := places.get(node.output[0])) is not None:
                try:
                    return (planned(place, node, arrays),)
                except TilewrightError as error:  # Its operands are not those that the plan expected.
                    run.faults.setdefault(place, str(error))
            inputs = dict(zip(node.input, arrays, strict=True))
            return tuple(evaluate_node(node, inputs, self.run_params["opsets"]))

        return type(op_type, (OpRun,), {"op_domain": "", "_run": _run})

    run.outputs = _outputs(
        ReferenceEvaluator(model, new_ops=[plugged(op_type) for op_type in ONNX_INPUTS]), feeds
    )
    return run


def _outputs(evaluator: ReferenceEvaluator, feeds: Mapping[str, Array]) -> dict[str, Array]:
    with np.errstate(all="ignore"):  # Masks overflow on purpose.
        return dict(zip(evaluator.output_names, evaluator.run(None, dict(feeds)), strict=True))


def _fault_in(result: Array, signature: Signature, inputs: Inputs, scalars: Scalars) -> str | None:
    toolkit = HostToolkit()
    expected = expected_of(toolkit, signature, inputs, scalars, random=False)
    return expected.judge(result, toolkit.fetch(expected.measure(result)), lenient=False).fault
