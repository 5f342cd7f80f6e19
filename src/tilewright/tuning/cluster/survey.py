"""The cluster's devices, sorted into fleets of one model each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ray

from tilewright.backends import BACKEND_NAMES
from tilewright.kernel.device import Device
from tilewright.library.rows import DeviceModel
from tilewright.measure.worker_process import describe_error
from tilewright.measure.worker_service import Equipment
from tilewright.problem.errors import TilewrightError, UnsupportedError
from tilewright.tuning.device_run import chosen_device
from tilewright.tuning.options import RunOptions

_ANSWER_S = 180.0
# Every node has one unit of a resource with this prefix.
_WHOLE_NODE = f"{ray._raylet.IMPLICIT_RESOURCE_PREFIX}tilewright"


@dataclass(frozen=True, slots=True)
class Node:
    id: str
    host: str
    cpus: int
    gpus: int

    def options(self, options: RunOptions) -> RunOptions:
        return replace(options, ray=None, threads=min(options.threads or self.cpus, self.cpus))


@dataclass(frozen=True, slots=True)
class Fleet:
    device: Device
    runs_on_host: bool  # This and the next are as its back end says.
    assignable: bool
    nodes: tuple[Node, ...]

    def seats(self, node: Node) -> int:
        """The devices that can be timed there at once."""
        return node.gpus if self.assignable else 1

    @property
    def size(self) -> int:
        return sum(map(self.seats, self.nodes))

    @property
    def label(self) -> str:
        threads = f" with {self.device.units} threads" * (self.runs_on_host and self.device.units > 1)
        return f"{self.device.name}{threads}"

    def demands(self) -> dict[str, Any]:
        """Ray's options for a task that has one of these devices to itself, with its share of the cores."""
        cpus = min(node.cpus // self.seats(node) for node in self.nodes)
        seat = {"num_gpus": 1} if self.assignable else {"resources": {_WHOLE_NODE: 1}}
        return {"num_cpus": cpus, **seat, **on_nodes([node.id for node in self.nodes])}


def on_nodes(ids: Sequence[str]) -> dict[str, Any]:
    return {"label_selector": {"ray.io/node-id": f"in({','.join(ids)})"}}


def living_nodes() -> list[Node]:
    return [
        Node(n["NodeID"], n["NodeManagerHostname"], *(int(n["Resources"].get(r, 0)) for r in ("CPU", "GPU")))
        for n in ray.nodes()
        if n["Alive"]
    ]


def survey(options: RunOptions, equipment: Equipment, notice: Callable[[str], None]) -> list[Fleet]:
    """Of the best back end that any node has. The driver's own model comes first, or else the commonest."""
    nodes = [node for node in living_nodes() if node.cpus]  # No cores is how a head node is kept free.
    # The process ends after one call, and so holds no GPU.
    ask = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_look_around)
    answers = {node: ask.options(**on_nodes([node.id])).remote(node, options, equipment) for node in nodes}
    found: dict[Node, Fleet] = {}
    refusals: dict[str, list[str]] = {}
    for node, answer in _gathered(answers).items():
        if isinstance(answer, str):
            refusals.setdefault(answer, []).append(node.host)
        else:
            found[node] = answer
    reasons = [f"{_some(hosts)}: {reason}" for reason, hosts in refusals.items()]
    if not found:
        raise UnsupportedError(f"no node can tune; {'; '.join(reasons) or 'none has any CPUs in Ray'}")
    for reason in reasons:
        notice(f"left out {reason}")

    backends = {alone.device.backend for alone in found.values()}
    best = next(name for name in (*BACKEND_NAMES, *backends) if name in backends)
    if others := [node.host for node, alone in found.items() if alone.device.backend != best]:
        notice(f"left out {_some(others)}: no {best} device")
    members: dict[DeviceModel, list[Node]] = {}
    for node, alone in found.items():
        if alone.device.backend == best:
            members.setdefault(DeviceModel.of(alone.device), []).append(node)
    fleets = [replace(found[alike[0]], nodes=tuple(alike)) for _, alike in sorted(members.items())]
    here = ray.get_runtime_context().get_node_id()
    return sorted(fleets, key=lambda fleet: (all(node.id != here for node in fleet.nodes), -fleet.size))


def _gathered(answers: dict[Node, Any]) -> dict[Node, Fleet | str]:
    waiting = list(answers.values())
    for _ in range(int(_ANSWER_S)):
        _, waiting = ray.wait(waiting, num_returns=len(waiting), timeout=1) if waiting else ([], [])
        alive = living_nodes() if waiting else []
        if not any(answers.get(node) in waiting for node in alive):
            break
    gathered: dict[Node, Fleet | str] = {}
    for node, answer in answers.items():
        try:
            gathered[node] = ray.get(answer, timeout=0)
        except ray.exceptions.GetTimeoutError:
            ray.cancel(answer, force=True)
            gathered[node] = "no answer"
        except ray.exceptions.RayError as error:
            gathered[node] = f"{ray_failure(error)}; every node needs the driver's release of Tilewright"
    return gathered


def ray_failure(error: Exception) -> str:
    """A task's own error, without the traceback that Ray wraps it in."""
    return describe_error(getattr(error, "cause", None) or error)


def _look_around(node: Node, options: RunOptions, equipment: Equipment) -> Fleet | str:
    """On a node: a fleet of it alone, or why it is of no use."""
    try:
        device = chosen_device(equipment, node.options(options))
        backend = equipment.backend_named(device.backend)
    except TilewrightError as error:
        return str(error)
    if device.emulated:
        return f"tune needs real times, and the {device.backend} device ({device.name}) is emulated"
    if backend.assignable and not node.gpus:
        return "Ray counts no GPU there; give `ray start` --num-gpus"
    if backend.assignable and len(set(map(DeviceModel.of, backend.devices()))) > 1:
        return "its GPUs are of several models; start Ray there with CUDA_VISIBLE_DEVICES naming one kind"
    return Fleet(device, backend.runs_on_host, backend.assignable, (node,))


def _some(hosts: Sequence[str]) -> str:
    return f"node {hosts[0]}" + (f" and {len(hosts) - 1} more" if len(hosts) > 1 else "")
