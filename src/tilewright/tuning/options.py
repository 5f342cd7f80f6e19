"""The options of a run, shared by the commands and by `tune` and `bench`."""

import re
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

from tilewright.problem.errors import InputError

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_PART = rf"{_NUMBER}\s*(ms|sec|s|min|m|h)\s*"


@dataclass(frozen=True, slots=True)
class RunOptions:
    """How to run. Options that choose or shape the cases are applied before a run, by `formats`."""

    backend: str = "auto"
    device: int = 0
    threads: int | None = None
    trials: int | None = None  # Per problem; None lets the back end and the problem's size decide.
    time_limit_s: float | None = None  # For the whole run.
    library: Path | None = None  # None is TILEWRIGHT_LIBRARY, or else the user's data folder.
    limits: str = "device"  # Or `browser`: only what every browser grants.
    space: str | None = None  # file, native or both. None is `file` for Tensile configs, and else `both`.
    exhaustive: bool = False
    strategy: str = "default"
    ray: str | None = None  # auto, local, or the address of a Ray cluster.
    peaks: bool = False  # Whether a run that times also measures the device's peaks, for a report.

    def __post_init__(self) -> None:
        counts = (("device", self.device, 0), ("threads", self.threads, 1), ("trials", self.trials, 1))
        for name, count, least in counts:
            if count is not None and not (isinstance(count, Integral) and count >= least):
                raise InputError(f"{name} must be a whole number of at least {least}, not {count!r}")
        if self.limits not in ("device", "browser"):
            raise InputError(f"limits is 'device' or 'browser', not {self.limits!r}")
        if self.space not in (None, "file", "native", "both"):
            raise InputError(f"space is 'file', 'native' or 'both', not {self.space!r}")
        if self.strategy not in ("default", "random", "tpe"):
            raise InputError(f"strategy is 'default', 'random' or 'tpe', not {self.strategy!r}")
        if self.exhaustive and self.trials is not None:
            raise InputError("--exhaustive tries every kernel, and --trials only some; give one of them")
        if self.time_limit_s is not None and not self.time_limit_s > 0:
            raise InputError(f"the time limit must be above zero, not {self.time_limit_s!r}")


def parse_duration(text: str) -> float:
    """The seconds in a text such as `90`, `45s`, `10m` or `1h30m`."""
    spelled = text.strip().lower()
    if re.fullmatch(_NUMBER, spelled):
        spelled += "s"
    if re.fullmatch(f"(?:{_PART})+", spelled):
        seconds = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in re.findall(_PART, spelled))
        if seconds > 0:
            return seconds
    raise InputError(f"{text!r} is not a duration above zero; write it as 45s, 10m or 1h30m")
