"""Device time on a GPU: calls are captured in a CUDA graph, and its replays are timed with events."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil
from typing import ClassVar

import torch

from tilewright.backends.cuda.measure.peers import torch_peers
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import Call, Peer, Timer, in_turns
from tilewright.kernel.trial import Timing
from tilewright.problem.case import Case

# A replay must outlast the host's time to launch the next, or the device would wait in between.
_SHORTEST_REPLAY_US = 150.0
_FAR_BEHIND = 1.25
# The default would make CUDA calls fail in every other thread, such as a DataLoader's pinning thread.
_CAPTURE_MODE = "thread_local"


class CudaTimer(Timer):
    def __init__(self, device: Device) -> None:
        self.cache_bytes = device.cache_bytes[-1]
        if not device.emulated:
            torch.cuda.set_device(device.index)

    def peers(self, case: Case) -> list[Peer]:
        return torch_peers(case)

    def time_trial(self, calls: Sequence[Call], leader_us: float | None) -> Timing:
        replay = _Replay.long_enough(calls, leader_us)
        samples = replay.sample(1)
        if leader_us is None or samples[0] < _FAR_BEHIND * leader_us:
            samples += replay.sample(4 if replay.duration_us < 2000 else 1)
        return Timing.of(samples)

    def time_interleaved(self, contenders: Sequence[Sequence[Call]]) -> list[Timing]:
        replays = [_Replay.long_enough(calls, None) for calls in contenders]
        samples: list[list[float]] = [[] for _ in replays]
        for round_number in range(5):
            for index in in_turns(len(replays), round_number):
                replay = replays[index]
                samples[index] += replay.sample(3 if replay.duration_us < 2000 else 1)
        return [Timing.of(times) for times in samples]


class _Replay:
    """A graph of calls, each of which starts when the one before has ended."""

    # Graphs are replayed one at a time and keep nothing, so those of a GPU share a stream and a memory pool.
    # torch frees a pool with its last graph, so the first graph is kept.
    _shared: ClassVar[dict[int, tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]]] = {}

    def __init__(self, calls: Sequence[Call], passes: int) -> None:
        stream, pool_owner = self._shared.get(torch.cuda.current_device()) or self._start_sharing()
        self._calls = len(calls) * passes
        self._graph = torch.cuda.CUDAGraph()
        self.duration_us = 0.0
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            calls[0]()  # cuBLAS sets up a stream's workspace on first use, which a capture must not own.
            self._graph.capture_begin(pool=pool_owner.pool(), capture_error_mode=_CAPTURE_MODE)
            try:
                for _ in range(passes):
                    for call in calls:
                        call()
            finally:
                self._graph.capture_end()
        torch.cuda.current_stream().wait_stream(stream)

    @classmethod
    def _start_sharing(cls) -> tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode=_CAPTURE_MODE):
            torch.zeros(1, device="cuda")
        return cls._shared.setdefault(torch.cuda.current_device(), (stream, graph))

    @classmethod
    def long_enough(cls, calls: Sequence[Call], expected_us: float | None) -> "_Replay":
        if expected_us is None:
            replay = cls(calls, 1)
            expected_us = replay.sample(1)[0]
            if replay.duration_us >= _SHORTEST_REPLAY_US:
                return replay
        return cls(calls, ceil(_SHORTEST_REPLAY_US / (expected_us * len(calls))))

    def sample(self, count: int) -> list[float]:
        """Microseconds per call in each of `count` replays."""
        events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
        self._graph.replay()  # Untimed: it keeps the device busy while the host queues the rest.
        events[0].record()
        for event in events[1:]:
            self._graph.replay()
            event.record()
        events[-1].synchronize()
        durations = [1000 * start.elapsed_time(end) for start, end in pairwise(events)]
        self.duration_us = durations[-1]
        return [duration / self._calls for duration in durations]


TIMER = CudaTimer
