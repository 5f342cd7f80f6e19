"""Before a final: which peers could be the fastest correct one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import Call, Entrant, OperandSet, Peer, Timer
from tilewright.measure.slices import MOST_START_UP_US, peers_in_tiers
from tilewright.problem.case import Case
from tilewright.reference.sample import Sample
from tilewright.reference.toolkit import Toolkit

_MARGIN = 1.5  # A peer that is so much slower than a correct one is not timed again.


@dataclass(frozen=True)
class Contender:
    who: Candidate | Peer
    entrant: Entrant
    error: float | None


@dataclass(frozen=True)
class PeerHeat:
    case: Case
    device: Device
    timer: Timer
    sample: Sample
    sets: Sequence[OperandSet]  # The first is the sample's own.
    toolkit: Toolkit
    survived: Callable[[Exception], str]  # An error as one line, if the device still works after it.

    def leaders(self) -> Iterator[tuple[Peer, Contender | str]]:
        """Each is ready to be timed, or has the reason that it is not."""
        for tier in peers_in_tiers(self.case, self.device, self.timer, self.sets[0]):
            outcomes = list(self._leaders_of(tier))
            yield from outcomes
            if any(isinstance(entered, Contender) for _, entered in outcomes):
                return

    def _leaders_of(self, peers: Sequence[Peer]) -> Iterator[tuple[Peer, Contender | str]]:
        heat = []
        for peer in peers:
            try:
                calls = [peer.bind(operands) for operands in self.sets]
                heat.append(
                    (self.timer.rough_us(calls, patient=False) if len(peers) > 1 else 0.0, peer, calls)
                )
            except Exception as error:
                yield peer, self.survived(error)
        limit_us = math.inf
        for rough_us, peer, calls in sorted(heat, key=itemgetter(0)):
            if limit_us < rough_us < limit_us + MOST_START_UP_US:
                try:
                    rough_us = self.timer.rough_us(calls, patient=True)
                except Exception as error:
                    yield peer, self.survived(error)
            if rough_us <= limit_us:
                yield peer, (entered := self._enter(peer, calls, rough_us))
                limit_us = limit_us if isinstance(entered, str) else min(limit_us, _MARGIN * rough_us)

    def _enter(self, peer: Peer, calls: list[Call], rough_us: float) -> Contender | str:
        times_us = [rough_us]
        try:
            if peer.caveat is not None:
                calls[0]()
                self.toolkit.synchronize()
                return Contender(peer, Entrant(calls), None)
            verdict = self.sample.check_peer(partial(self.timer.run_once, calls[0], times_us))
        except Exception as error:
            return self.survived(error)
        if verdict.fault:
            return f"its result is wrong: {verdict.fault}"
        return Contender(peer, Entrant(calls, times_us), verdict.error)
