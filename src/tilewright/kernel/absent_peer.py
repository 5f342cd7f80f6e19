"""A peer that cannot compute a case. The run then says so, and times nothing in its place."""

from collections.abc import Iterable

from tilewright.kernel.measuring import Call, OperandSet, Peer
from tilewright.problem.errors import UnsupportedError


def absent_peer(name: str, lacking: Iterable[str]) -> Peer:
    reason = f"it would be timed without {' and '.join(lacking)}"

    def refuse(operands: OperandSet) -> Call:
        raise UnsupportedError(reason)

    return Peer(name, refuse)
