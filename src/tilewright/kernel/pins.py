"""The tunable that pins any of our kernels: `"tilewright.cpu": "tiled depth=256 swap=False ..."`."""

import re
from typing import get_type_hints

from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate, Setting
from tilewright.kernel.device import Device
from tilewright.kernel.space import InputSpace
from tilewright.problem.case import Case
from tilewright.problem.errors import UnsupportedError


def pin_name(device: Device) -> str:
    return f"tilewright.{device.backend}"


def pin_used(case: Case, device: Device) -> set[str]:
    """It names a whole kernel, so it takes the place of the case's other tunables."""
    return {pin_name(device)} & case.pins


def pinned_space(backend: Backend, case: Case, device: Device) -> InputSpace | None:
    if not pin_used(case, device):
        return None
    (spelled,) = case.tunables[name := pin_name(device)]
    family, *settings = str(spelled).split() or [""]
    pairs = (setting.partition("=") for setting in settings)
    candidate = Candidate.of(family, {key: _setting(value) for key, _, value in pairs})
    if (reason := _why_unusable(backend, case, candidate, device)) is not None:
        raise UnsupportedError(f"the pinned {name} cannot run: {reason}; remove it, or export again")
    return InputSpace(pinned=(candidate,))


def _why_unusable(backend: Backend, case: Case, candidate: Candidate, device: Device) -> str | None:
    """A family checks its limits, but trusts a config's form."""
    try:
        family, _ = backend.resolve(candidate)
    except (KeyError, TypeError):
        return f"{backend.name} has no kernel {candidate}"
    for name, kind in get_type_hints(family.config_type).items():
        value = candidate.config.get(name)
        is_mistyped = kind in (int, bool) and value is not None and type(value) is not kind
        if is_mistyped or (isinstance(value, str) and not re.fullmatch(r"\w*", value, re.ASCII)):
            return f"{name} cannot be {value!r}"
    return backend.why_illegal(case.problem, candidate, device)


def _setting(text: str) -> Setting:
    if text in ("True", "False"):
        return text == "True"
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 20 else text
