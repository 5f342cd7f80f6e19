"""The end-to-end check of a plan: its kernels run the model's products, and ONNX's evaluator the rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from onnx import helper

from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.kernel.calling import Array
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.measure.calls import bind, with_packed_b
from tilewright.plan.model import OnnxGraph
from tilewright.plan.onnx.nodes import Tensor, evaluate_node
from tilewright.plan.onnx.steps import Step
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError, TilewrightError
from tilewright.problem.signature import Signature
from tilewright.reference.operators import Inputs
from tilewright.reference.sample import Scalars, expected_of
from tilewright.reference.toolkit import HostToolkit

# How far apart two correct products may be: in roundings of their sums, or with rounded factors.
_SUM_ROUNDINGS, _TF32_ERROR, _INT8_ERROR = 32, 2.0**-10, 2.0**-7
# One sample of rounding errors may happen to move the outputs less than another.
_MARGIN = 4

# From an operator's place in the plan, its step and what it reads, to its result. None leaves it as it is.
Substitute = Callable[[int, Step, Mapping[str, Array]], Array | None]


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


def reference_outputs(graph: OnnxGraph, feeds: Mapping[str, Array]) -> dict[str, Array]:
    return _outputs(graph, feeds, lambda place, step, read: None)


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


def expected_difference(
    graph: OnnxGraph, operators: Sequence[Case], feeds: Mapping[str, Array], reference: Mapping[str, Array]
) -> float:
    """What rounding explains, found by adding such errors to each product. Quantising magnifies them."""
    random = np.random.default_rng(0)

    def disturbed(place: int, step: Step, read: Mapping[str, Array]) -> Array | None:
        signature = operators[place].signature
        if signature.op == "Trilu" or signature.is_integer:
            return None
        result = np.asarray(_evaluated(step, read)[step.node.output[0]])
        wide = result.astype(np.float64)
        share = _SUM_ROUNDINGS * float(np.finfo(np.promote_types(result.dtype, np.float32)).eps)
        share += _TF32_ERROR * (signature.precision == "tf32" and result.dtype == np.float32)
        share += _INT8_ERROR * (signature.precision == "int8")
        # A sum whose terms cancel is as far off as a typical one.
        sizes = np.nan_to_num(abs(wide), posinf=0)
        error = share * np.maximum(sizes, sizes.sum() / max(sizes.size, 1))
        error += float(ml_dtypes.finfo(result.dtype).eps) * sizes
        return np.asarray(wide + error * random.choice([-1, 1], result.shape)).astype(result.dtype)

    return _MARGIN * largest_difference(_outputs(graph, feeds, disturbed), reference)


def run_with_kernels(
    graph: OnnxGraph,
    operators: Sequence[Case],
    kernels: Sequence[Candidate | None],
    device: Device,
    feeds: Mapping[str, Array],
) -> PlannedRun:
    """An operator with no kernel is left to the evaluator."""
    run, dispatchers = PlannedRun(), {kernel: Dispatcher(kernel, device) for kernel in set(kernels) if kernel}

    def planned(place: int, step: Step, read: Mapping[str, Array]) -> Array | None:
        case, kernel, product = operators[place], kernels[place], step.product
        if kernel is None or product is None:
            return None
        # The plan's kernels were made for dense, aligned operands, and the evaluator gives views.
        inputs = {role: np.array(read[product.operands[role]], order="C") for role in case.signature.inputs}
        inputs |= {role: inputs[role].transpose(axes) for role, axes in product.axes.items()}
        k = "".join(step.node.input[1:]) if product.op == "Trilu" else ""
        scalars = Scalars(case.alpha, case.beta, int(read[k].item()) if k else 0)
        try:
            operands = with_packed_b(dispatchers[kernel], case.signature, inputs)
            result = bind(dispatchers[kernel], case.signature, operands, None, scalars)()
        except TilewrightError as error:  # Its operands are not those that the plan expected.
            run.faults[place] = str(error)
            return None
        run.checked += 1
        if fault := _fault_in(result, case.signature, inputs, scalars):
            run.faults[place] = fault
        return result

    run.outputs = _outputs(graph, feeds, planned)
    return run


def _outputs(graph: OnnxGraph, feeds: Mapping[str, Array], substitute: Substitute) -> dict[str, Array]:
    """A weight is read when a step needs it, and a tensor is dropped after its last use."""
    values, places = dict(feeds), {result: place for place, result in enumerate(graph.results)}
    needs = [{*step.reads, *(step.product.operands.values() if step.product else ())} for step in graph.steps]
    last_use = {name: index for index, names in enumerate([*needs, graph.outputs]) for name in names}

    def value_of(name: str) -> Array:
        if name not in values and name not in graph.weights:
            raise InputError(f"nothing makes the tensor {name!r}")
        return values[name] if name in values else graph.weights[name].numpy()

    with np.errstate(all="ignore"):  # Masks overflow on purpose.
        for index, (step, names) in enumerate(zip(graph.steps, needs, strict=True)):
            read, first = {name: value_of(name) for name in names}, "".join(step.node.output[:1])
            result = substitute(places[first], step, read) if first in places else None
            values |= _evaluated(step, read) if result is None else {first: result}
            for name in names:
                if last_use[name] == index:
                    values.pop(name, None)
    return {name: value_of(name) for name in graph.outputs}


def _evaluated(step: Step, read: Mapping[str, Array]) -> dict[str, Array]:
    try:
        return evaluate_node(step.node, {name: read[name] for name in step.reads}, step.opsets)
    except Exception as error:
        node = f"the {step.node.op_type} node {step.node.name or ''.join(step.node.output[:1])}"
        raise InputError(f"neither ONNX's evaluator nor ONNX Runtime can run {node}: {error}") from None


def _fault_in(result: Array, signature: Signature, inputs: Inputs, scalars: Scalars) -> str | None:
    toolkit = HostToolkit()
    expected = expected_of(toolkit, signature, inputs, scalars, random=False)
    return expected.judge(result, toolkit.fetch(expected.measure(result)), lenient=False).fault
