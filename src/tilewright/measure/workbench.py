"""One case on one device: its data, and the checking and timing of candidates and peers on that data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from tilewright.backends import backend_named
from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.kernel.calling import Array
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import Call, Entrant, OperandSet, Peer, Timer
from tilewright.kernel.trial import Timing, Trial
from tilewright.measure.calls import bind, with_packed_b
from tilewright.measure.comparison import Comparison, PeerResult
from tilewright.measure.footprint import bytes_needed, set_bytes
from tilewright.measure.peer_heat import Contender, PeerHeat
from tilewright.measure.worker_process import describe_error
from tilewright.problem.case import Case
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.signature import Role
from tilewright.reference.factors import SharedFactors
from tilewright.reference.sample import Sample, Scalars, scalars_of, shared_factors
from tilewright.reference.storage import guard_bytes
from tilewright.reference.toolkit import HostToolkit, Toolkit

__all__ = ["DeviceLost", "Workbench", "bytes_needed", "toolkit_for"]

_FLUSHED = "the device flushes subnormal numbers to zero, which explains the difference"


class DeviceLost(Exception):
    """An error has left this process unable to use the device."""


class _Data:
    """A sample, with the operand sets that timed calls rotate through. The first is the sample's own."""

    def __init__(self, sample: Sample, case: Case, device: Device) -> None:
        self.sample = sample
        self.sets: list[OperandSet] = []
        self.arguments: list[Mapping[Role, Array]] = []  # Each set's inputs, with B packed if the case asks.
        self._signature, self._packer = case.signature, Dispatcher(device=device)
        self._backend = backend_named(device.backend)
        for role, layout in case.signature.inputs.items():
            self._backend.keep(self.sample.inputs[role], guard_bytes(layout))
        self._backend.keep(self.sample.out, guard_bytes(case.lowered.out))
        self._add(self.sample.inputs, self.sample.out)

    def resize(self, count: int) -> None:
        del self.sets[count:], self.arguments[count:]
        for inputs, out in self.sample.copies(count - len(self.sets)):
            for array in (*inputs.values(), out):
                self._backend.keep(array)
            self._add(inputs, out)

    def _add(self, inputs: Mapping[Role, Array], out: Array) -> None:
        self.arguments.append(with_packed_b(self._packer, self._signature, inputs))
        self.sets.append(OperandSet(inputs, out))


class Workbench:
    """A fault in setting up, such as a lack of memory, is raised: it is not the fault of a candidate."""

    def __init__(self, case: Case, device: Device) -> None:
        self._case, self._device = case, device
        if case.lowered.as_real:
            backend_named(device.backend).require_type(case.signature.a.dtype)
        self._toolkit = toolkit_for(device)
        self._samples: dict[bool, _Data] = {}  # By whether the data is random.
        self._factors: SharedFactors | None = None
        self._dispatchers: dict[Candidate, Dispatcher] = {}
        self._tried: set[Candidate] = set()  # Those whose trial here passed on the random data.
        self._data(random=True)

    def check(self, candidate: Candidate, times_us: list[float] | None = None) -> Trial:
        """On random data, then on the case's own, whose error is the one reported."""
        if candidate not in self._tried and (trial := self._check(candidate, random=True)).outcome != "ok":
            return trial
        return self._check(candidate, random=False, times_us=times_us)

    def trial(self, candidate: Candidate, leader_us: float | None) -> Trial:
        timer, times_us = self._timer, list[float]()
        trial = self._check(candidate, random=True, times_us=times_us)
        if trial.outcome != "ok":
            return trial
        self._tried.add(candidate)
        # Random groups are very uneven, and would favour other kernels than the case's own.
        random = not self._case.signature.offsets
        if random and times_us and times_us[0] > timer.long_call_us:
            return replace(trial, timing=Timing.of(times_us[:1]))
        calls = self._calls(candidate, self._rotating(random))
        try:
            return replace(trial, timing=timer.time_trial(calls, leader_us))
        except Exception as error:
            return Trial(candidate, "failed", self._survived(error))

    def compare(self, candidates: Sequence[Candidate]) -> Comparison:
        timer = self._timer
        checks_us = {candidate: list[float]() for candidate in candidates}
        trials = {candidate: self.check(candidate, times_us) for candidate, times_us in checks_us.items()}
        flushing = [trial for trial in trials.values() if (trial.objection or "").startswith(_FLUSHED)]
        if len(flushing) < sum(trial.outcome == "ok" for trial in trials.values()):
            # Another kernel keeps them, so the device is not to blame.
            reason = "on the case's own data: it flushes subnormal numbers to zero, and other kernels do not"
            trials |= {t.candidate: Trial(t.candidate, "wrong", reason, error=t.error) for t in flushing}
        data, notes = self._rotating(random=False), list[str]()
        contenders = [
            Contender(candidate, Entrant(self._calls(candidate, data), checks_us[candidate]), trial.error)
            for candidate, trial in trials.items()
            if trial.outcome == "ok"
        ]
        heat = PeerHeat(
            self._case, self._device, timer, data.sample, data.sets, self._toolkit, self._survived
        )
        for peer, entered in heat.leaders():
            if isinstance(entered, str):
                notes.append(f"{peer.name} is left out: {entered}")
            else:
                contenders.append(entered)

        peers = []
        for contender, outcome in zip(contenders, self._time(contenders), strict=True):
            match contender.who, outcome:
                case Candidate() as candidate, Timing() as timing:
                    trials[candidate] = replace(trials[candidate], timing=timing)
                case Candidate() as candidate, str(reason):
                    trials[candidate] = Trial(candidate, "failed", reason)
                case Peer() as peer, Timing() as timing:
                    peers.append(PeerResult(peer.name, timing, contender.error, peer.caveat))
                case Peer() as peer, str(reason):
                    notes.append(f"{peer.name} is left out: {reason}")
        fastest = min(peers, key=lambda peer: peer.timing.median_us, default=None)
        fits_cache = timer.fits_cache(set_bytes(self._case))
        caveat = timer.clock_caveat([contender.entrant.calls for contender in contenders])
        return Comparison(tuple(trials[c] for c in candidates), fastest, fits_cache, tuple(notes), caveat)

    def close(self) -> None:
        self._samples.clear()
        self._factors = None
        self._dispatchers.clear()
        vars(self).pop("_timer", None)

    @cached_property
    def _timer(self) -> Timer:
        if self._device.emulated:
            raise UnsupportedError(f"{self._device.name} is emulated, so its times would mean nothing")
        return backend_named(self._device.backend).timer(self._device)

    def _data(self, random: bool) -> _Data:
        if random not in self._samples:
            if not self._samples and backend_named(self._device.backend).runs_on_host:
                self._factors = shared_factors(self._toolkit, self._case)
            sample = Sample(self._toolkit, self._case, random=random, factors=self._factors)
            self._samples[random] = _Data(sample, self._case, self._device)
        return self._samples[random]

    def _rotating(self, random: bool) -> _Data:
        """Only one sample at a time has further sets."""
        if other := self._samples.get(not random):
            other.resize(1)
        data = self._data(random)
        data.resize(self._timer.sets_needed(set_bytes(self._case)))
        return data

    def _dispatcher(self, candidate: Candidate) -> Dispatcher:
        if candidate not in self._dispatchers:
            self._dispatchers[candidate] = Dispatcher(candidate, self._device)
        return self._dispatchers[candidate]

    def _check(self, candidate: Candidate, random: bool, times_us: list[float] | None = None) -> Trial:
        """The calls' times go to any `times_us`."""
        data, dispatcher, signature = self._data(random), self._dispatcher(candidate), self._case.signature
        inputs, out = data.arguments[0], data.sample.out

        def run(scalars: Scalars) -> None:
            self._poison_workspace(candidate)
            call = bind(dispatcher, signature, inputs, out, scalars)
            if times_us is None:
                call()
            else:
                self._timer.run_once(call, times_us)

        try:
            verdict = data.sample.check(run)
            if verdict.fault is None:
                objection = None if random else data.sample.unmet_expectation()
                return Trial(candidate, "ok", error=verdict.error, objection=objection)
            if not random and data.sample.flushing_explains_fault():
                objection = f"{_FLUSHED}: {verdict.fault}"
                return Trial(candidate, "ok", error=verdict.error, objection=objection)
        except Exception as error:
            return Trial(candidate, "failed", self._survived(error))
        # A wrong kernel may have written to the inputs or the reference, and must not fail the next one.
        del self._samples[random]
        if self._factors is not None:
            self._samples, self._factors = {}, None
        where = "random data" if random else "the case's own data"
        return Trial(candidate, "wrong", f"on {where}: {verdict.fault}", error=verdict.error)

    def _poison_workspace(self, candidate: Candidate) -> None:
        """torch gives a kernel the block that was freed last, where earlier work could hide a fault."""
        device, backend = self._device, backend_named(self._device.backend)
        if backend.gpu(device) is not None:
            self._toolkit.full(backend.workspace_bytes(self._case.problem, candidate, device), -1, "int8")

    def _calls(self, candidate: Candidate, data: _Data) -> list[Call]:
        dispatcher, scalars = self._dispatcher(candidate), scalars_of(self._case)
        return [
            bind(dispatcher, self._case.signature, inputs, operands.out, scalars)
            for inputs, operands in zip(data.arguments, data.sets, strict=True)
        ]

    def _time(self, contenders: list[Contender]) -> list[Timing | str]:
        """Each one's timing, or the reason that it has none."""
        failures: dict[int, str] = {}
        ours, peers = (
            [c.entrant for c in contenders if isinstance(c.who, kind)] for kind in (Candidate, Peer)
        )
        try:
            return list(self._timer.time_final(ours, peers)) if contenders else []
        except Exception as error:
            self._survived(error)
        for index, contender in enumerate(contenders):
            try:
                self._timer.time_trial(contender.entrant.calls, None)
            except Exception as error:
                failures[index] = self._survived(error)
        sound = [c.entrant.calls for index, c in enumerate(contenders) if index not in failures]
        timings = iter(self._timer.time_interleaved(sound) if sound else ())
        return [failures[index] if index in failures else next(timings) for index in range(len(contenders))]

    def _survived(self, error: Exception) -> str:
        """An error as one line, if the device still works after it."""
        reason = describe_error(error)
        try:
            self._toolkit.synchronize()
            backend_named(self._device.backend).synchronize(self._device)
        except Exception:
            raise DeviceLost(reason) from error
        return reason


def toolkit_for(device: Device) -> Toolkit:
    backend = backend_named(device.backend)
    if not backend.takes_tensors:
        return HostToolkit()
    from tilewright.dispatch.tensors import torch_device
    from tilewright.reference.torch_toolkit import TorchToolkit

    return TorchToolkit(torch_device(backend.gpu(device)))
