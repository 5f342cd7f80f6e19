"""Winners as a SHARK config: positional for a saved plan, and keyed for any other input."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tilewright.backends import backend_named
from tilewright.export.request import Request
from tilewright.formats.plan_file import SavedPlan, is_plan, read_plan
from tilewright.formats.text import opened
from tilewright.kernel.asked import asked_candidate
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.plan.model import is_batched
from tilewright.problem.asked import AskedKernel, AskedTiling
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError, UnsupportedError
from tilewright.problem.problem import Gemm

_SHALLOWEST_STEP = 16
_LOSS = (
    "a SHARK entry holds a kernel's tile, threads, stages and split, and not its algorithm, "
    "so the config can run slower than these winners"
)


def shark_files(request: Request) -> dict[str, str]:
    plans = list(_saved_plans(request.inputs))
    if plans and len(request.inputs) > 1:
        raise InputError("a plan becomes one positional SHARK config; export it with no other input")
    text = _positional(plans[0], request) if plans else _keyed(request)
    request.notice(_LOSS)
    return {f"{request.name}.shark.json": text}


def _saved_plans(inputs: Sequence[str]) -> Iterator[SavedPlan]:
    for name in inputs:
        if Path(name).is_file():
            with opened(Path(name)) as file:  # A log may be too large to read whole.
                if is_plan(file.head):
                    yield read_plan(file.whole(), name)


def _positional(plan: SavedPlan, request: Request) -> str:
    """The plan's own kernels, so its device need not be here."""
    entries: list[object] = []
    for case in plan.operators:
        if case.signature.op == "Trilu":
            continue
        kernel = (
            Candidate(case.asked.family, case.asked.settings) if isinstance(case.asked, AskedKernel) else None
        )
        if kernel is None:
            request.leave_out(case.name, "the plan has no kernel for it, so its entry is null")
        elif reason := backend_named(plan.device.backend).why_illegal(case.problem, kernel, plan.device):
            raise InputError(f"{case.source}: {case.name}: {reason}; run `tilewright plan` again")
        entries.append(kernel and _entry(case, kernel, plan.device))
    if not entries:
        raise UnsupportedError("the plan has no matmul, and a SHARK config holds nothing else")
    return '{"options": [\n' + ",\n".join(f"  {json.dumps(entry)}" for entry in entries) + "\n]}\n"


def _keyed(request: Request) -> str:
    lines: dict[str, str] = {}
    for winner in request.entries():
        case, problem = winner.case, winner.problem
        if not isinstance(problem, Gemm):
            request.notice(f"{case.name} is left out: a SHARK config holds only matmuls")
            continue
        key: dict[str, object] = {"identifier": "matmul", "m": problem.batches * problem.m}
        if is_batched(case):
            key = {"identifier": "batch_matmul", "b": case.lowered.batch, "m": case.lowered.m}
        key |= {"n": problem.n, "k": problem.k}
        line = json.dumps({"options": [_entry(case, winner.candidate, request.device)], **key})
        if lines.setdefault(json.dumps(key), line) != line:
            request.notice(f"{case.name} is left out: an earlier case has its sizes, which are the only key")
    if not lines:
        raise UnsupportedError("the input has no matmul, and a SHARK config holds nothing else")
    return "".join(f"{line}\n" for line in lines.values())


def _entry(case: Case, kernel: Candidate, device: Device) -> dict[str, object]:
    assert isinstance(case.problem, Gemm)
    backend = backend_named(device.backend)
    tiling = _made_legal(backend.tiling_of(case.problem, kernel), case.problem, device)
    leading = [1] if is_batched(case) or tiling.split > 1 else []
    gpu_pipeline = "GPU_TENSORCORE" if tiling.tensor_cores else "GPU"
    entry = {
        "work_group_tile_sizes": [*leading, tiling.rows or 0, tiling.columns or 0, tiling.depth or 0],
        "work_group_sizes": tiling.threads and [tiling.threads, 1, 1],
        "pipeline": "CPU" if backend.runs_on_host else gpu_pipeline,
        "pipeline_depth": tiling.stages,
        "split_k": tiling.split if tiling.split > 1 else None,
    }
    return {key: value for key, value in entry.items() if value is not None}


def _made_legal(tiling: AskedTiling, problem: Gemm, device: Device) -> AskedTiling:
    """A plain loop can need more shared memory than the winner's own, so its steps may have to be shorter."""
    depths = [tiling.depth]
    while (depth := depths[-1]) and depth >= 2 * _SHALLOWEST_STEP:
        depths.append(depth // 2)
    for stages in (tiling.stages, tiling.stages and min(tiling.stages, 2)):
        for depth in depths:
            try:
                shorter = replace(tiling, depth=depth, stages=stages)
                asked_candidate(backend_named(device.backend), problem, shorter, device)
            except UnsupportedError:
                continue
            return shorter
    return tiling
