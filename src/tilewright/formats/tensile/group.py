"""A benchmark group: its steps folded into one space, and its sizes."""

from dataclasses import dataclass

from tilewright.formats.fields import as_list
from tilewright.formats.tensile.fusion import CHOICES, Offer
from tilewright.formats.tensile.keys import GROUP, SOLUTION, STEPS, Remarks
from tilewright.formats.tensile.part import Axis, Entry
from tilewright.formats.tensile.problem_type import ProblemType
from tilewright.formats.tensile.sizes import Sizes, read_sizes
from tilewright.formats.tensile.solution import DEFAULTS, LIST_LENGTHS, read_parameter
from tilewright.formats.tensile.space import GroupSpace
from tilewright.formats.tensile.values import as_entries, as_mapping
from tilewright.problem.errors import InputError, at

_AFTER_THE_FORK = STEPS[STEPS.index("ForkParameters") + 1 :]


@dataclass(frozen=True)
class Group:
    space: GroupSpace
    sizes: tuple[Sizes, ...]
    problems: tuple[ProblemType, ...]  # The space's, with each fusion that the group chooses.


def read_group(value: object, label: str, problem: ProblemType, offer: Offer, remarks: Remarks) -> Group:
    steps = as_mapping(value)
    remarks.sort(GROUP, *steps)
    values: dict[object, list[object]] = {}
    joint_axes: list[Axis] = []
    sizes: list[Sizes] = []
    choices: dict[str, object] = {}
    for step in STEPS:
        with at(step):
            entries = [] if step == "JoinParameters" else as_entries(steps.get(step))
            own_sizes, own_values = list[Sizes](), dict[object, list[object]]()
            for key, given in entries:
                remarks.sort(SOLUTION, key)
                with at(key):
                    if key == "ProblemSizes":
                        own_sizes += (
                            read_sizes(given, remarks, batched=problem.batched) if problem.is_gemm else []
                        )
                    elif key in CHOICES:
                        choices[key] = given
                    elif key == "Groups":
                        joint_axes += [_joint_axis(axis, remarks) for axis in as_list(given or [])]
                    else:
                        if key in own_values:
                            remarks.notice(f"{label}: {step} lists {key} twice; the last counts")
                        own_values[key] = _values(key, given)
        for key, later in own_values.items():
            # A staged search timed both the fork's values and a later step's.
            kept = values.get(key, []) if step in _AFTER_THE_FORK else []
            values[key] = [*(each for each in kept if each not in later), *later]
        if own_sizes and sizes:
            remarks.notice(f"the sizes of {step} replace those of an earlier step")
        sizes = own_sizes or sizes
    axes = [tuple(_entry({key: each}) for each in given) for key, given in values.items()]
    space = GroupSpace(label, problem, (*axes, *joint_axes))
    if any(dict(entry).get("StreamK") for axis in space.axes for entry in axis):
        remarks.notice("the file's StreamK kernels run with one workgroup for each tile")
    return Group(space, tuple(sizes), tuple(dict.fromkeys(map(problem.fused, offer.chosen(choices)))))


def _values(key: str, given: object) -> list[object]:
    """A lone value may stand without its list."""
    if given is None or given == []:
        if key in DEFAULTS and key != "MatrixInstruction":
            raise InputError("lists no value")
        given = [[]]
    if not isinstance(given, list) or (key in LIST_LENGTHS and not any(isinstance(x, list) for x in given)):
        given = [given]
    return [read_parameter(key, each) for each in given] if key in DEFAULTS else given


def _joint_axis(entries: object, remarks: Remarks) -> Axis:
    axis = []
    for entry in map(as_mapping, as_list(entries)):
        remarks.sort(SOLUTION, *entry)
        read = {}
        for key in DEFAULTS.keys() & entry.keys():
            with at(key):
                if len(values := _values(key, entry[key])) > 1:
                    raise InputError("an entry of Groups takes one value for each parameter")
            read[key] = values[0]
        axis.append(_entry(dict(sorted(read.items()))))
    if not axis:
        raise InputError("one of its lists has no entry")
    return tuple(axis)


def _entry(parameters: dict[object, object]) -> Entry:
    return tuple((str(key), value) for key, value in parameters.items() if key in DEFAULTS)
