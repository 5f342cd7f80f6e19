"""Timing a node's own kernel against ours, on made-up data, while a graph is compiled."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from tilewright.backends import backend_named, find_device
from tilewright.kernel.measuring import Call
from tilewright.plan.fx.nodes import hint_of, layout_of
from tilewright.plan.fx.sites import Site
from tilewright.problem.case import Case
from tilewright.problem.epilogue import ACTIVATIONS
from tilewright.problem.signature import Layout
from tilewright.torch.fused import FUSED, backend_of, packed_contents
from tilewright.torch.rewriting import fused_options

_ROUNDS = 2
_ELEMENTS_PER_THREAD = 1 << 15  # From which PyTorch shares an elementwise op among its threads.


def _activation(name: str | None) -> Callable[[Tensor], Tensor]:
    if name is None:
        return lambda x: x
    spelled, functions = ACTIVATIONS[name], torch.nn.functional
    return partial(
        getattr(functions, f"{spelled.torch}_", getattr(functions, spelled.torch)), **spelled.options
    )


class Race:
    """Device time on a GPU, with weights that are not in the cache. Wall time on the host."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # The model's own stream of numbers stays as it is.
        self._random = torch.Generator(device).manual_seed(0)

    def times_us(self, case: Case, site: Site | None) -> tuple[float, float]:
        """Ours for the case, and PyTorch's for the site, which without one is infinite."""
        selected = torch.cuda.device(self._device) if self._device.type == "cuda" else nullcontext()
        with (
            selected,
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast(self._device.type, enabled=False),
        ):
            a, b = self._tensor(case.signature.a), case.signature.b
            timer = backend_named(backend_of(a)).timer(find_device(backend_of(a), self._device.index or 0))
            sets = timer.sets_needed(b.span * b.dtype.size) if b else 1
            contenders = [self._ours(case, a, sets), *([self._theirs(site, a, sets)] if site else [])]
            if self._device.type == "cpu":
                contenders = [list(map(self._among_torch_ops, calls)) for calls in contenders]
            rounds = [
                [timer.time_trial(calls, None).median_us for calls in contenders] for _ in range(_ROUNDS)
            ]
        ours_us, theirs_us = (*map(min, zip(*rounds, strict=True)), math.inf)[:2]
        return ours_us, theirs_us

    def _ours(self, case: Case, a: Tensor, sets: int) -> Sequence[Call]:
        signature = case.signature
        calls: list[Call]
        if signature.b is None:
            calls = [partial(torch.ops.tilewright.trilu.default, a, case.diagonal, upper=signature.upper)]
        else:
            bias, residual = (x and self._tensor(x) for x in (signature.bias, signature.residual))
            if signature.packed:
                packed = packed_contents(self._tensor(signature.b), signature.trans_b)
                weights = [packed, *(packed.clone() for _ in range(sets - 1))]
            else:
                weights = [self._tensor(signature.b) for _ in range(sets)]
            calls = [partial(FUSED, a, b, bias, *fused_options(case), residual) for b in weights]
        calls[0]()  # Compiles the kernel, which a capture could not.
        return calls

    def _theirs(self, site: Site, a: Tensor, sets: int) -> Sequence[Call]:
        node, activate = site.node, _activation(site.case.signature.activation)
        function: Any = getattr(Tensor, str(node.target)) if node.op == "call_method" else node.target
        added = site.added and self._value(site.bias)

        def bound() -> Call:
            args, kwargs = map_arg((node.args, node.kwargs), lambda x: a if x is site.a else self._value(x))
            product = partial(function, *args, **kwargs)
            return lambda: activate(product() if added is None else product().add_(added))

        return [bound() for _ in range(sets)]

    def _among_torch_ops(self, call: Call) -> Call:
        """In a model, PyTorch's threads and ours take turns, and each pool spins after its work."""
        scratch = torch.zeros(_ELEMENTS_PER_THREAD * torch.get_num_threads(), device="cpu")
        return lambda: (call(), scratch.zero_().neg_())

    def _value(self, node: Node | None) -> Any:
        layout = layout_of(node)
        return hint_of(node) if layout is None else self._tensor(layout)

    def _tensor(self, layout: Layout) -> Tensor:
        offset = 0 if layout.aligned else 1
        flat = torch.zeros(layout.span + offset, dtype=getattr(torch, layout.dtype.name), device=self._device)
        if flat.is_floating_point() and flat.itemsize > 1:
            flat.uniform_(-1, 1, generator=self._random)
        # An axis of one element may have any stride, but PyTorch's kernels look for the usual one.
        usual = Layout.dense(layout.dtype, layout.shape).strides
        axes = zip(layout.shape, layout.strides, usual, strict=True)
        return flat.as_strided(layout.shape, [own if n > 1 else dense for n, own, dense in axes], offset)
