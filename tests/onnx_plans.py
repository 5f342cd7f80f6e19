"""What the tests of ONNX models share: a model's operators in brief, and its check with default kernels."""

from dataclasses import replace

import onnxruntime

from tilewright.backends import backend_named, find_device
from tilewright.plan.results import PlanResult
from tilewright.plan.run import with_model_check
from tilewright.tuning.results import RunResult, describe


def summary(model):
    return [(case.name, case.sizes, case.signature.packed) for case in model.operators]


def checked(model):
    device = find_device("cpu")
    kernels = [backend_named("cpu").ranked(case.problem, device)[0] for case in model.operators]
    rows = [
        replace(describe(case), kernel=kernel.family, config=kernel.config)
        for case, kernel in zip(model.operators, kernels, strict=True)
    ]
    return with_model_check(model, PlanResult("", {}, None, (), RunResult(device=device, cases=tuple(rows))))


def optimised(path, level, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = saved = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return saved
