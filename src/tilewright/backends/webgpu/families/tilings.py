"""A space of register-tiled kernels that an input describes, as far as an adapter can run them."""

import re
from collections import Counter
from collections.abc import Iterator

from tilewright.backends.webgpu.codegen.tiled import Tiling
from tilewright.backends.webgpu.families.tiled import Tiled
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.space import InputSpace, Offer
from tilewright.problem.case import Settings, TilingSpace
from tilewright.problem.problem import Gemm

_MOST_RANKED = 2048
_FAMILY = Tiled()


def offered_space(tilings: TilingSpace, problem: Gemm, device: Device) -> InputSpace:
    """Without an offer, its one note says why there is none."""

    def why_illegal(settings: Settings) -> str | None:
        return _FAMILY.why_illegal(problem, _config(settings), device)

    def every() -> Iterator[Candidate]:
        return (Candidate(_FAMILY.name, each) for each in tilings.every() if why_illegal(each) is None)

    def has(candidate: Candidate) -> bool:
        return candidate.family == _FAMILY.name and tilings.has(candidate.settings)

    reasons = {settings: why_illegal(settings) for settings in tilings.some(_MOST_RANKED)}
    legal = [settings for settings, reason in reasons.items() if reason is None]
    if not legal:
        why = next(iter(reasons.values()), None) or tilings.why_empty()
        return InputSpace(notes=(f"no kernel of the file runs here: {why}",))
    legal.sort(key=lambda settings: _FAMILY.estimate_us(problem, _config(settings), device))
    kinds = Counter(_kind(reason) for reason in reasons.values() if reason)
    notes = tuple(
        f"{count} of {len(reasons)} kernels drawn from the file cannot run here: each {kind}"
        for kind, count in kinds.items()
    )
    ranked = tuple(Candidate(_FAMILY.name, settings) for settings in legal)
    return InputSpace(notes=notes, offer=Offer(ranked, every, has))


def _config(settings: Settings) -> Tiling:
    return Tiling(**dict(settings))  # type: ignore[arg-type]


def _kind(reason: str) -> str:
    """A reason without the figure that is one kernel's own."""
    return re.sub(r"\d+×\d+ tiles", "its tiles", re.sub(r"^needs \d+", "needs too many", reason))
