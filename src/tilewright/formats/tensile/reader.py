"""From a parsed config to cases."""

from collections.abc import Sequence
from typing import Any

from tilewright.formats.fields import as_list
from tilewright.formats.loaded import Census, Loaded, Refused
from tilewright.formats.selection import Selection
from tilewright.formats.spelling import nearest
from tilewright.formats.tensile.cases import case_of, refusal_of
from tilewright.formats.tensile.client import read_client
from tilewright.formats.tensile.group import Group, read_group
from tilewright.formats.tensile.keys import FLAT_TOP, GROUP, LIBRARY_LOGIC, TOP, Remarks
from tilewright.formats.tensile.listing import list_sizes
from tilewright.formats.tensile.problem_type import read_problem_type
from tilewright.formats.tensile.space import censuses
from tilewright.formats.tensile.values import as_entries, as_mapping
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError, at


def is_size_list(document: object) -> bool:
    """The alternate format's second file."""
    return isinstance(document, list) and any(
        isinstance(item, dict) and item.keys() & {"Exact", "Range"} for item in document
    )


def takes_size_list(document: object) -> bool:
    return isinstance(document, dict) and "ProblemType" in document


def read_tensile(document: object, size_list: Sequence[object], selection: Selection, source: str) -> Loaded:
    if isinstance(document, list):
        raise InputError(
            "is a list, as Tensile's library logic is; a config has BenchmarkProblems at its top"
        )
    top, remarks = as_mapping(document), Remarks()
    remarks.sort(FLAT_TOP if takes_size_list(top) else TOP, *top)
    with at("GlobalParameters"):
        client = read_client(top.get("GlobalParameters"), remarks)
    if isinstance(logic := top.get("LibraryLogic"), dict):
        remarks.sort(LIBRARY_LOGIC, *logic)
    groups = _groups(_problems(top, size_list), remarks)

    listing = list_sizes(groups, selection)
    cases, refused = list[Case](), list[Refused]()
    for (problem, size), spaces in listing.groups.items():
        if problem.unsupported:
            refused.append(refusal_of(problem, size, source))
        else:
            cases.append(case_of(problem, size, spaces, client, source))
    for group in (group for group in groups if not group.sizes):
        if group.space.problem.unsupported:
            refused.append(refusal_of(group.space.problem, None, source))
        else:
            advice = "; give its size list as a second input" if takes_size_list(top) else ""
            remarks.notice(f"{group.space.label} has no ProblemSizes{advice}")
    if listing.total > len(listing.groups):
        remarks.notice(
            f"{len(listing.groups):,} of its {listing.total:,} sizes are taken, the smallest among them; "
            "--max-sizes N takes more, and --case chooses by name"
        )

    counts = censuses([group.space for group in groups])
    keys = tuple(remarks.keys.values())
    return Loaded(
        tuple(cases),
        tuple(
            f"{source}: {text}"
            for text in (*remarks.notices, *_rejections(counts) * client.prints_rejections)
        ),
        tuple(dict.fromkeys(key.name for key in keys if key.kind != "honoured")),
        refused=tuple(dict.fromkeys(refused)),
        keys=keys,
        spaces=tuple(counts),
        sizes_left_out=listing.total - len(listing.groups),
    )


def _problems(top: dict[Any, Any], size_list: Sequence[object]) -> list[Any]:
    with at("BenchmarkProblems"):
        problems = list(as_list(top.get("BenchmarkProblems") or []))
    if takes_size_list(top):
        group = {step: top[step] for step in top if step in GROUP.known}
        with at("BenchmarkFinalParameters"):
            final = [{key: value} for key, value in as_entries(group.get("BenchmarkFinalParameters"))]
        final += [{"ProblemSizes": sizes} for sizes in (top.get("ProblemSizes"), list(size_list)) if sizes]
        problems.append([top["ProblemType"], group | ({"BenchmarkFinalParameters": final} if final else {})])
    if not problems:
        near = nearest("BenchmarkProblems", [str(key) for key in top if key not in TOP.known])
        advice = (
            f"; is {near!r} a misspelling of it?" if near else ", and no ProblemType of the alternate format"
        )
        raise InputError(f"has no BenchmarkProblems{advice}")
    return problems


def _groups(problems: list[Any], remarks: Remarks) -> list[Group]:
    groups = []
    for number, entry in enumerate(problems, 1):
        with at(f"problem {number}"):
            if not isinstance(entry, list) or not entry:
                raise InputError("expected a list of a ProblemType and its groups")
            with at("ProblemType"):
                problem, offer = read_problem_type(entry[0], remarks)
        for place, steps in enumerate(entry[1:] or [None], 1):
            label = f"problem {number} ({problem.name}), group {place}"
            with at(label):
                groups.append(read_group(steps, label, problem, offer, remarks))
    return groups


def _rejections(counts: Sequence[Census]) -> list[str]:
    reasons = Census.total(counts).rejected
    return [f"{count:,} permutations are rejected: {reason}" for reason, count in reasons.items()]
