"""From a file to its cases, in one pass and without holding the file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from tilewright.formats.gemm_option import case_from_sizes
from tilewright.formats.loaded import Loaded, Refused
from tilewright.formats.shape_lists.benchdnn import Batch, is_benchdnn
from tilewright.formats.shape_lists.cases import case_of
from tilewright.formats.shape_lists.logs import Log
from tilewright.formats.shape_lists.table import header_in, read_table
from tilewright.formats.shape_lists.tally import MAX_CALLS, Tally, TooManyCallsError
from tilewright.formats.shape_lists.weights import merged
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError


def read_shape_list(blocks: Iterator[str], source: str, dtype: str | None) -> Loaded | None:
    """None if no line tells of a product. `dtype` is for a list that names no type."""
    tally = Tally()
    try:
        takes_dtype = _count(blocks, tally, Path(source).parent, dtype)
    except TooManyCallsError:
        raise InputError(f"has more than the limit of {MAX_CALLS:,} distinct calls; split it") from None
    if not tally.calls:
        if tally or takes_dtype:
            raise InputError("; ".join(["has no product that can be read", *tally.faults[:1]]))
        return None
    cases, shortfalls = [], dict[str, list[Case | Refused]]()
    for call, counts in tally.calls.items():
        case, own = case_of(call, max(counts.values()), source)
        cases.append(case)
        for shortfall in own:
            shortfalls.setdefault(shortfall, []).append(case)
    ignored = ", ".join(tally.ignored_columns)
    notices = [f"these columns are ignored: {ignored}"] * bool(ignored) + tally.faults
    for shortfall, (first, *others) in shortfalls.items():
        notices.append(f"{first.name} {f'and {len(others):,} more run' if others else 'runs'} {shortfall}")
    cases = list(_numbered(merged(cases)))
    return Loaded(
        tuple(case for case in cases if isinstance(case, Case)),
        tuple(f"{source}: {notice}" for notice in notices),
        refused=tuple(case for case in cases if isinstance(case, Refused)),
        takes_dtype=takes_dtype,
    )


def _count(blocks: Iterator[str], tally: Tally, folder: Path, dtype: str | None) -> bool:
    """Returns whether it is a table or a batch file, which may leave the type open."""
    log, first = Log(tally), next(blocks, "")
    log.read(first)
    if not tally and ((header := header_in(first)) or is_benchdnn(first)):
        lines = (line for block in chain([first], blocks) for line in block.removesuffix("\n").split("\n"))
        a, b = (x.dtype.name for x in case_from_sizes("1x1x1", dtype).signature.inputs.values())
        types = (a, b, "int32" if "int" in a else a)
        if header:
            read_table(lines, header, tally, types)
        else:
            Batch(tally, folder, ":".join(types)).read(lines)
        return True
    for block in chain(blocks, ["\n"]):  # The empty line ends one that was to go on.
        log.read(block)
    return False


def _numbered(cases: list[Case | Refused]) -> Iterator[Case | Refused]:
    uses = Counter[str]()
    for case in cases:
        uses[case.name] += 1
        yield case if uses[case.name] == 1 else replace(case, name=f"{case.name}#{uses[case.name]}")
