"""What Inductor's code calls for a product, with neither PyTorch's dispatcher nor an op between.

Inductor keeps that code on disk, so a change to `launch`'s arguments or to a site's form needs a new op name.
"""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tilewright.dispatch.launcher import LAUNCHER
from tilewright.problem.signature import ALIGNMENT
from tilewright.torch.fused import Settings

_noted = LAUNCHER.noted


def site_of(settings: Settings, dtypes: Mapping[str, torch.dtype], out: Tensor) -> str:
    """All of a call that its tensors' layouts do not tell. `dtypes` are by role, in `launch`'s order."""
    return json.dumps([list(dtypes), settings, *map(str, (*dtypes.values(), out.dtype, out.device))])


def launch(a: Tensor, b: Tensor, *addends: Tensor, site: str, out: Tensor) -> None:
    """`out` is dense, and overlaps no input."""
    roles, settings = _parsed(site)
    a_at, b_at, out_at = a.data_ptr(), b.data_ptr(), out.data_ptr()
    bindings = {"a": a_at, "b": b_at, "out": out_at, "alpha": settings.alpha, "beta": settings.beta}
    key: tuple[Any, ...] = (site, a.shape, a.stride(), b.shape, b.stride())
    key += (a_at % ALIGNMENT, b_at % ALIGNMENT, out_at % ALIGNMENT)
    has_memory = a_at and b_at
    for role, addend in zip(roles, addends, strict=True) if addends else ():
        bindings[role] = address = addend.data_ptr()
        key += (addend.shape, addend.stride(), address % ALIGNMENT)
        has_memory = has_memory and address
    if has_memory and (prepared := _noted.get(key)) is not None:
        prepared.kernel(bindings)
    else:
        settings.run({"a": a, "b": b, **dict(zip(roles, addends, strict=True)), "out": out}, note=key)


@cache
def _parsed(site: str) -> tuple[list[str], Settings]:
    """With the roles of the addends."""
    roles, settings, *_ = json.loads(site)
    return roles[2:], Settings(*settings)
