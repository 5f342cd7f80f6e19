"""Time on a WebGPU adapter. Calls are recorded with their operands on the device, and replayed in one pass.

The clock is the device's timestamps. Where it has none, or a peer takes part, every contender is timed by
the host's clock instead: from submitting a batch until it has run, less the time of an empty one.
"""

from collections.abc import Callable, Sequence
from functools import cache
from time import perf_counter

from tilewright.backends.webgpu.codegen.probe import PROBE
from tilewright.backends.webgpu.measure.gpu_clock import GpuClock
from tilewright.backends.webgpu.measure.peers import PeerCall, PeerReplay, webgpu_peers
from tilewright.backends.webgpu.measure.stopwatch import HOST_CLOCK, TIMESTAMPS, Stopwatch
from tilewright.backends.webgpu.runtime.gpu import Dispatch, Gpu, gpu_of
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import Call, Peer, Timer, in_turns
from tilewright.kernel.trial import Timing
from tilewright.problem.case import Case

_CLOCKED_PROBES = 48  # They take about as long as a batch on the host's clock.
_FAR_BEHIND = 1.25


class _OwnReplay:
    def __init__(self, gpu: Gpu, dispatches: list[Dispatch]) -> None:
        self._gpu, self._dispatches = gpu, dispatches

    @classmethod
    def of(cls, gpu: Gpu, calls: Sequence[Call]) -> "_OwnReplay":
        with gpu.recording() as dispatches:
            for call in calls:
                call()
        gpu.wait()
        return cls(gpu, dispatches)

    def stamped_us(self, passes: int) -> float:
        self._gpu.submit(self._gpu.encode(self._dispatches * passes, stamped=True))
        return self._gpu.stamped_us()

    def clocked_us(self, passes: int) -> float:
        commands = self._gpu.encode(self._dispatches * passes)
        start = perf_counter()
        self._gpu.submit(commands)
        self._gpu.wait()
        return 1e6 * (perf_counter() - start)


class WebGpuTimer(Timer):
    cache_bytes = 48 << 20  # WebGPU does not tell. This is about the L2 of a large GPU.

    def __init__(self, device: Device) -> None:
        self._device, self._gpu = device, gpu_of(device)

    def sets_needed(self, set_bytes: int) -> int:
        """A software adapter is too slow to care."""
        return (
            1 if self._device.software or set_bytes > 2 * self.cache_bytes else super().sets_needed(set_bytes)
        )

    def peers(self, case: Case) -> list[Peer]:
        return webgpu_peers(case, self._device)

    def time_trial(self, calls: Sequence[Call], leader_us: float | None) -> Timing:
        watch = self._stopwatch(
            calls, GpuClock.raise_if_affordable, stamped=self.clock_caveat([calls]) is None
        )
        if leader_us is not None and watch.is_long and watch.first_us > 2 * leader_us:
            return Timing.of([watch.first_us])
        samples = [watch.sample()]
        if leader_us is None or samples[0] < _FAR_BEHIND * leader_us:
            samples += [watch.sample() for _ in range(1 if watch.is_long else 2)]
        return Timing.of(samples)

    def time_interleaved(self, contenders: Sequence[Sequence[Call]]) -> list[Timing]:
        stamped = self.clock_caveat(contenders) is None
        watches = [self._stopwatch(calls, GpuClock.raise_to_full, stamped=stamped) for calls in contenders]
        samples: list[list[float]] = [[] for _ in watches]
        for round_number in range(3 if all(watch.is_long for watch in watches) else 7):
            for index in in_turns(len(watches), round_number):
                samples[index].append(watches[index].sample())
        return [Timing.of(times) for times in samples]

    def clock_caveat(self, contenders: Sequence[Sequence[Call]]) -> str | None:
        if any(isinstance(calls[0], PeerCall) for calls in contenders):
            return "both sides were timed by the host's clock, since the peer gives no timestamps"
        if not self._gpu.has_timestamps:
            return "timed by the host's clock, since the adapter has no timestamps"
        return None

    def _stopwatch(
        self, calls: Sequence[Call], raise_clock: Callable[[GpuClock], None], *, stamped: bool
    ) -> Stopwatch:
        def warm() -> None:
            if not self._device.software:
                raise_clock(clock_of(self._gpu))

        if peer_calls := [call for call in calls if isinstance(call, PeerCall)]:
            return Stopwatch(PeerReplay(peer_calls).clocked_us, len(calls), HOST_CLOCK, warm)
        replay = _OwnReplay.of(self._gpu, calls)
        batch_us, clock = (replay.stamped_us, TIMESTAMPS) if stamped else (replay.clocked_us, HOST_CLOCK)
        return Stopwatch(batch_us, len(calls), clock, warm)


@cache
def clock_of(gpu: Gpu) -> GpuClock:
    replay = _OwnReplay(gpu, [gpu.bind(PROBE, {}, {})])
    if gpu.has_timestamps:
        return GpuClock(lambda count: replay.stamped_us(count) / count)
    return GpuClock(lambda count: replay.clocked_us(enough := max(count, _CLOCKED_PROBES)) / enough)


TIMER = WebGpuTimer
