"""The trials and winners of a Tensile config, as Tensile's benchmark CSV and library logic.

Both describe this project's kernels, so rocBLAS cannot load them.
"""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from tilewright.export.request import Request
from tilewright.formats.tensile.cases import TensileOrigin, has_plain_leading
from tilewright.formats.tensile.elements import ELEMENTS
from tilewright.formats.tensile.problem_type import ProblemType
from tilewright.formats.tensile.solution import spelled
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.exporting import MARK
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError

_HEADING = f"# {MARK}. Its solutions are Tilewright's kernels, which rocBLAS cannot load.\n"
_LAYOUT_VERSION = "4.14.0"  # Of the Tensile whose layout this is.
_NOT_TIMED = "-1"


@dataclass(frozen=True)
class _Row:
    case: Case
    origin: TensileOrigin
    gflops: dict[Candidate, float]
    winner: Candidate

    def sizes(self, *, leading: bool) -> list[int]:
        size, batched = self.origin.size, self.origin.problem.batched
        return [size.m, size.n, *[size.batch] * batched, size.k, *size.leading * leading]


def tensile_files(request: Request) -> dict[str, str]:
    loaded = request.loaded
    if not loaded.spaces:
        raise InputError("--format tensile writes the results of a Tensile config, and no input is one")
    for refused in loaded.refused:
        request.leave_out(refused.name, refused.reason)
    by_type: dict[ProblemType, list[_Row]] = {}
    for case in loaded.cases:
        if (row := _row(request, case)) is not None:
            by_type.setdefault(row.origin.problem, []).append(row)
    if not by_type:
        raise InputError(
            f"no size has been tuned on {request.device.name}; "
            "run `tilewright tune` with the same input and options, then export again"
        )

    files, uses = {}, Counter[str]()
    for problem, rows in by_type.items():
        name = _type_name(problem)
        number = uses[name]
        uses[name] += 1
        solutions = _solutions(request, problem, rows)
        logic_name = f"{_schedule(request)}_{name}" + f"_{number:02}" * bool(number)
        files[f"2_BenchmarkData/{name}_{number:02}.csv"] = _benchmark_data(rows, solutions)
        files[f"3_LibraryLogic/{logic_name}.yaml"] = _library_logic(request, problem, rows, solutions)
    return files


def _row(request: Request, case: Case) -> _Row | None:
    backend, device, problem = request.backend, request.device, case.problem
    if not isinstance(case.origin, TensileOrigin):
        request.leave_out(case.name, "it is not from a Tensile config")
        return None
    if problem.is_empty:
        return None
    gflops = {
        trial.candidate: problem.flops / trial.timing.median_us / 1e3
        for trial in request.library.trials(problem, device)
        if trial.timing and backend.why_illegal(problem, trial.candidate, device) is None
    }
    if not gflops:
        request.leave_out(case.name, "it has not been tuned")
        return None
    winner = request.library.winner(problem, device)
    return _Row(
        case, case.origin, gflops, winner if winner in gflops else max(gflops, key=gflops.__getitem__)
    )


def _solutions(
    request: Request, problem: ProblemType, rows: Sequence[_Row]
) -> dict[Candidate, dict[str, object]]:
    """Every kernel that was timed, in Tensile's parameters as far as it has them."""
    solutions = {}
    products = {candidate: row.case.problem for row in rows for candidate in row.gflops}
    for candidate, product in products.items():
        family, config = request.backend.resolve(candidate)
        tile = family.tile(product, config)
        is_register_tiled = request.backend.takes_tilings and family.name == "tiled"
        shape = f"_MT{tile.columns}x{tile.rows}" if tile else ""
        digest = zlib.crc32(str(candidate).encode())
        solutions[candidate] = {
            "SolutionNameMin": f"{_type_name(problem)}{shape}_{family.name}_{digest:08x}",
            **({"MacroTile0": tile.columns, "MacroTile1": tile.rows} if tile else {}),
            **(spelled(candidate.config, problem) if is_register_tiled else {}),
            "Tilewright": {
                "backend": request.device.backend,
                "kernel": family.name,
                "config": candidate.config,
            },
        }
    return solutions


def _benchmark_data(rows: Sequence[_Row], solutions: dict[Candidate, dict[str, object]]) -> str:
    indices = "IJKL"[: len(rows[0].sizes(leading=False))]
    names = (str(solution["SolutionNameMin"]) for solution in solutions.values())
    lines = [
        ["GFlops", *(f"Size{index}" for index in indices), "LDD", "LDC", "LDA", "LDB", "TotalFlops", *names]
    ]
    for number, row in enumerate(rows):
        speeds = (f"{row.gflops[kernel]:.6g}" if kernel in row.gflops else _NOT_TIMED for kernel in solutions)
        lines.append([*map(str, (number, *row.sizes(leading=True), row.case.problem.flops)), *speeds])
    return "".join(", ".join(line) + "\n" for line in lines)


def _library_logic(
    request: Request,
    problem: ProblemType,
    rows: Sequence[_Row],
    solutions: dict[Candidate, dict[str, object]],
) -> str:
    indices = {winner: index for index, winner in enumerate(dict.fromkeys(row.winner for row in rows))}
    leading = not all(has_plain_leading(problem, row.origin.size) for row in rows)
    logic = [
        {"MinimumRequiredVersion": _LAYOUT_VERSION},
        _schedule(request),
        request.device.architecture,
        [request.device.name],
        _problem_type(problem),
        [{"SolutionIndex": index, **solutions[winner]} for winner, index in indices.items()],
        [2, 3, 0, 1] if problem.batched else [2, 0, 1],
        [
            [row.sizes(leading=leading), [indices[row.winner], float(f"{row.gflops[row.winner]:.6g}")]]
            for row in rows
        ],
    ]
    return _HEADING + yaml.safe_dump(logic, default_flow_style=None, sort_keys=False)


def _schedule(request: Request) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", f"{request.device.backend} {request.device.name}".lower())[:6])


def _index_assignments(problem: ProblemType) -> tuple[list[int], list[int]]:
    """Of A and B, the fastest first. M and N are 0 and 1, and K comes last, after any batch."""
    k, batch = 2 + problem.batched, [2] * problem.batched
    return [*([k, 0] if problem.transpose_a else [0, k]), *batch], [
        *([1, k] if problem.transpose_b else [k, 1]),
        *batch,
    ]


def _type_name(problem: ProblemType) -> str:
    a, b = ("".join("ijkl"[index] for index in indices) for indices in _index_assignments(problem))
    a, b = a + "C" * problem.conjugate_a, b + "C" * problem.conjugate_b
    types = "".join(dict.fromkeys((problem.data, problem.destination))).upper().replace("4XI", "4xi")
    return f"C{'ijk'[: 2 + problem.batched]}_A{a}_B{b}_{types}{'B' * problem.use_beta}{problem.fusion.suffix}"


def _problem_type(problem: ProblemType) -> dict[str, object]:
    numbers, (a, b) = list(ELEMENTS), _index_assignments(problem)
    fusion, axis = problem.fusion, 1 + problem.fusion.along_n
    compute = fusion.compute or (problem.summed if problem.destination in ("i", "d", "c", "z") else "s")
    fused = {
        "ComplexConjugateA": problem.conjugate_a,
        "ComplexConjugateB": problem.conjugate_b,
        "UseBias": fusion.bias and axis,
        "BiasDataTypeList": fusion.bias and [numbers.index(fusion.bias)],
        "SetConstStrideBias": fusion.bias_batch_stride and [[2, fusion.bias_batch_stride]],
        "UseScaleAlphaVec": fusion.alpha_vector and axis,
        "UseScaleAB": fusion.scale_ab,
        "UseScaleCD": fusion.scale_cd,
        "Activation": fusion.activation != "none",
        "ActivationType": fusion.activation != "none" and fusion.activation,
    }
    fixed = {"SetConstStrideA": problem.fixed_strides_a, "SetConstStrideB": problem.fixed_strides_b}
    return {
        "OperationType": problem.operation,
        "DataType": numbers.index(problem.data),
        **dict(zip(("DataTypeA", "DataTypeB"), map(numbers.index, problem.stored), strict=False)),
        "DestDataType": numbers.index(problem.destination),
        "ComputeDataType": numbers.index(compute),
        "HighPrecisionAccumulate": compute != problem.data,
        "TransposeA": problem.transpose_a,
        "TransposeB": problem.transpose_b,
        "UseBeta": problem.use_beta,
        "Batched": problem.batched,
        "NumIndicesC": 2 + problem.batched,
        "IndexAssignmentsA": a,
        "IndexAssignmentsB": b,
        **{key: list(map(list, pairs)) for key, pairs in fixed.items() if pairs},
        **{key: value for key, value in fused.items() if value},
    }
