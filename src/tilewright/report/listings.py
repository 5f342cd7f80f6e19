"""What `show` and `devices` print."""

from collections.abc import Mapping, Sequence

from tilewright.backends import unit_of
from tilewright.formats.loaded import Loaded, Refused
from tilewright.kernel.device import Device
from tilewright.problem.case import Case
from tilewright.problem.lowering import sizes_text
from tilewright.problem.signature import ARGUMENTS
from tilewright.report.config_listing import config_lines
from tilewright.report.layout import Row, paragraph, table_with_long_last_column
from tilewright.report.units import counted, operations, size


def show_lines(loaded: Loaded, width: int | None) -> list[str]:
    headings = ["case", "op", "type", "batch×M×N×K", ">work", ">calls", "preset", "with"]
    cases, notices = loaded.cases, loaded.notices
    rows = [*map(_problem_row, cases), *map(_refused_row, loaded.refused)]
    lines = table_with_long_last_column(headings, rows, width) if rows else ["The input has no sizes."]
    lines += config_lines(loaded, width)
    if spaces := _search_spaces(cases):
        lines += ["", "Search space in the input:"]
        lines += [line for space in spaces for line in paragraph(space, width, "  ")]
    if notices:
        lines += ["", "Notes:", *(line for notice in notices for line in paragraph(notice, width, "  "))]
    problems = len({case.problem for case in cases})
    primary = " * marks a primary case." if any(case.primary for case in cases) else ""
    refused = f", {len(loaded.refused)} unsupported" if loaded.refused else ""
    totals = f"{counted(len(rows), 'case')}, {counted(problems, 'distinct problem')}{refused}."
    return [*lines, "", totals + primary]


def device_lines(devices: Sequence[Device], unavailable: Mapping[str, str], width: int | None) -> list[str]:
    lines = []
    for device in devices:
        facts = [
            f"{device.architecture}, {_size_of(device)}",
            device.cache_bytes and f"caches: {', '.join(map(size, device.cache_bytes))}",
            device.features and f"features: {' '.join(device.features + device.extensions)}",
            f"compiler: {device.compiler}" + (f"; driver: {device.driver}" if device.driver else ""),
            device.emulated and "emulated: it can check kernels, but not time them",
        ]
        lines += paragraph(f"{device.backend} {device.index}: {device.name}", width)
        lines += [line for fact in facts if fact for line in paragraph(str(fact), width, "  ")]
    for backend, reason in unavailable.items():
        lines += paragraph(f"{backend}: not available: {reason}", width)
    return lines


def _size_of(device: Device) -> str:
    if device.binding_bytes:  # Such an interface tells its limits, and not the hardware's size.
        return (
            f"up to {device.group_threads} invocations and {size(device.shared_bytes)} in a workgroup, "
            f"and {size(device.binding_bytes)} in a binding"
        )
    units = counted(device.units, unit_of(device.backend) or "unit")
    return f"{units}, {size(device.memory_bytes)} of memory"


def _problem_row(case: Case) -> Row:
    signature = case.signature
    return Row(
        case.name,
        signature.operator,
        signature.factor_types,
        case.sizes,
        size(case.bytes_moved) if signature.op == "Trilu" else operations(case.problem.flops),
        _calls(case),
        (case.preset or "") + "*" * case.primary,
        ", ".join(_particulars(case)),
    )


def _refused_row(case: Refused) -> Row:
    sizes = (case.m, case.n, case.k)
    shape = sizes_text(case.batch, *sizes) if any(sizes) else ""
    return Row(case.name, case.op, case.dtype, shape, "", _calls(case), "", f"unsupported: {case.reason}")


def _calls(case: Case | Refused) -> str:
    return "" if case.calls is None else f"{case.calls:,}"


def _particulars(case: Case) -> list[str]:
    signature = case.signature
    if signature.op == "Trilu":
        return ["upper" if signature.upper else "lower", f"k={case.diagonal}"]
    roles = [] if case.origin and case.calls is None else list(signature.inputs.items())[2:]
    extras = {ARGUMENTS[role].spoken if ARGUMENTS[role].part else role: layout for role, layout in roles}
    trans_a, trans_b = case.origin.transposes if case.origin else (signature.trans_a, signature.trans_b)
    conjugates = (signature.conjugate_a, signature.conjugate_b)[:: -1 if case.origin else 1]
    marks = {
        "transA": trans_a,
        "transB": trans_b,
        **{f"conj{name}": flag for name, flag in zip("AB", conjugates, strict=True)},
        f"alpha={case.alpha:g}": case.alpha != 1,
        f"beta={case.beta:g}": case.beta != 1,
        **{f"{name} {list(layout.shape)}": True for name, layout in extras.items() if layout},
        **{
            f"one {name} for all batches": case.origin and case.lowered.batch > 1 and not layout.strides[0]
            for name, layout in (("A", signature.b), ("B", signature.a))
            if layout
        },
        signature.activation or "": signature.activation,
        f"blocks of {signature.blocks and signature.blocks.size}": signature.blocks,
        "packed B": signature.packed,
        signature.precision: signature.precision != "full",
    }
    return [mark for mark, applies in marks.items() if applies]


def _search_spaces(cases: Sequence[Case]) -> list[str]:
    users: dict[tuple[str, tuple[object, ...]], list[str]] = {}
    for case in cases:
        for axis in case.tunables.items():
            users.setdefault(axis, []).append(case.name)
    return [
        f"{name}: {', '.join(map(str, values))} ({names[0] if len(names) == 1 else f'{len(names)} cases'})"
        for (name, values), names in sorted(users.items(), key=lambda entry: entry[0][0])
    ]
