"""Timing PyTorch's own kernel against ours, on made-up data."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilewright.backends import backend_named
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import MOST_SETS, Call
from tilewright.kernel.sizes import ceil_div, round_up
from tilewright.library.verdicts import Times
from tilewright.problem.case import Case
from tilewright.problem.epilogue import ACTIVATIONS
from tilewright.problem.signature import ALIGNMENT, Layout, Signature
from tilewright.torch.contests import Contest
from tilewright.torch.device_clock import device_times_us
from tilewright.torch.direct import launch, site_of
from tilewright.torch.fused import packed_contents
from tilewright.torch.host_clock import host_times_us, threaded_op
from tilewright.torch.rewriting import GROUPED, fused_options
from tilewright.torch.weight_only import QUANTISED, pytorchs_product, quantised_arguments

RIVAL = "PyTorch"
# On a thread that races, PyTorch's operators must stay PyTorch's, even where `enable` has replaced them.
IS_RACING = ContextVar("is_racing", default=False)
_PIECE_ALIGNMENT = 256  # Elements. Libraries choose their kernels by an address's alignment.


class Race:
    """Calls take turns over so many weights that each has left the cache before it is read again."""

    def __init__(
        self, contest: Contest, device: Device, parameters: Sequence[Tensor], captured: bool
    ) -> None:
        self._contest, self._device, self._captured = contest, device, captured
        self._parameters = [x for x in parameters if x.device == contest.device and x.is_contiguous()]
        self._weights: dict[object, list[Tensor]] = {}
        # The model's own stream of numbers stays as it is.
        self._random = torch.Generator(contest.device).manual_seed(0)

    def times(self) -> Times:
        """Of one product, so a call that serves several counts in part."""
        place, variants = self._contest.device, self._contest.variants
        times: dict[str, list[float]] = {
            name: [] for name in (*(variant.name for variant in variants), RIVAL)
        }
        with (
            torch.cuda.device(place) if place.type == "cuda" else nullcontext(),
            _racing(),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast(place.type, enabled=False),
        ):
            for rows in self._contest.raced_rows:
                plain = variants[0].case_at(rows)
                a = self._tensor(plain.signature.a)
                contenders = [
                    *(self._ours(variant.case_at(rows), a, variant.siblings) for variant in variants),
                    self._theirs(plain, a),
                ]
                for calls in contenders:
                    calls[0]()  # Loads the kernel.
                shares = (*(variant.siblings for variant in variants), 1)
                for own, time_us, share in zip(times.values(), self._timed(contenders), shares, strict=True):
                    own.append(time_us / share)
        return times

    def _timed(self, contenders: Sequence[Sequence[Call]]) -> list[float]:
        if backend_named(self._device.backend).runs_on_host:
            # In a model, PyTorch's threads have work between any two products.
            return host_times_us(contenders, threaded_op())
        host_us = host_times_us(contenders)
        device_us = device_times_us(contenders, host_us)
        if self._captured:
            return device_us
        # Either the host or the device may hold a model up, so a gain on one must cover a loss on the other.
        return [sum(both) for both in zip(device_us, host_us, strict=True)]

    def _ours(self, case: Case, a: Tensor, siblings: int) -> Sequence[Call]:
        signature = case.signature
        if signature.b is None:
            return [partial(torch.ops.tilewright.trilu.default, a, case.diagonal, upper=signature.upper)]
        if signature.offsets:
            offsets, dtype = self._even_groups(case), getattr(torch, case.lowered.out.dtype.name)
            rest = signature.precision, None, dtype
            return [partial(GROUPED, a, b, offsets, [], *rest) for b in self._cold(signature)]
        addends = {role: self._tensor(x) for role, x in signature.inputs.items() if role not in ("a", "b")}
        weights, out = self._cold(signature), self._tensor(case.lowered.out)
        if signature.b_scale:
            columns = weights if signature.blocks else [b.T for b in weights]
            return [partial(QUANTISED, *quantised_arguments(a, b, addends, signature)) for b in columns]
        dtypes = {role: x.dtype for role, x in {"a": a, "b": weights[0], **addends}.items()}
        site = site_of(fused_options(case), dtypes, out)
        if siblings > 1 and not signature.packed:
            gathered = torch.empty_like(weights[0])
            product = partial(launch, a, gathered, *addends.values(), site=site, out=out)
            return [partial(_in_turn, partial(torch.cat, b.split(1), out=gathered), product) for b in weights]
        return [partial(launch, a, b, *addends.values(), site=site, out=out) for b in weights]

    def _theirs(self, case: Case, a: Tensor) -> Sequence[Call]:
        signature = case.signature
        if signature.b is None:
            return [partial(torch.triu if signature.upper else torch.tril, a, case.diagonal)]
        if signature.offsets:
            return [partial(torch._grouped_mm, a, b, self._even_groups(case)) for b in self._cold(signature)]
        if signature.b_scale:
            return pytorchs_product(a, self._cold(signature), self._tensor(signature.b_scale), signature)
        bias = signature.bias and self._tensor(signature.bias)
        if signature.has_float8:
            a_scale, b_scale = (self._tensor(x) for role, x in signature.inputs.items() if "scale" in role)
            rest = {"bias": bias, "out_dtype": getattr(torch, case.lowered.out.dtype.name)}
            return [partial(torch._scaled_mm, a, b, a_scale, b_scale, **rest) for b in self._cold(signature)]
        activate = signature.activation and _activation(signature.activation)
        out = self._tensor(case.lowered.out)
        products = [_product(a, b.mT if signature.trans_b else b, bias, out) for b in self._cold(signature)]
        return [partial(_then, product, activate) for product in products] if activate else products

    def _even_groups(self, case: Case) -> Tensor:
        count = case.problem.batches
        return (torch.arange(1, count + 1, device=self._contest.device) * case.lowered.m // count).int()

    def _cold(self, signature: Signature) -> list[Tensor]:
        """The model's own weights serve as far as they go, since they take no further memory."""
        layout = signature.b
        assert layout is not None
        if (key := (layout, signature.packed)) not in self._weights:
            count = min(
                ceil_div(2 * self._device.cache_bytes[-1], layout.span * layout.dtype.size), MOST_SETS
            )
            weights = list(islice((x for own in self._parameters for x in _stand_ins(own, layout)), count))
            weights = weights or [self._tensor(layout)]
            if signature.packed:
                weights = [packed_contents(weights[0], signature.trans_b)]
            make = weights[0].clone if signature.packed else partial(self._copy, weights[0], layout)
            self._weights[key] = weights + [make() for _ in range(count - len(weights))]
        return self._weights[key]

    def _copy(self, weight: Tensor, layout: Layout) -> Tensor:
        return _view(self._memory(layout).copy_(weight.as_strided((layout.span,), (1,))), layout)

    def _tensor(self, layout: Layout) -> Tensor:
        flat = self._memory(layout)
        if flat.is_complex() or (flat.is_floating_point() and flat.itemsize > 1):
            flat.uniform_(-1, 1, generator=self._random)
        return _view(flat, layout)

    def _memory(self, layout: Layout) -> Tensor:
        offset, dtype = 0 if layout.aligned else 1, getattr(torch, layout.dtype.name)
        return torch.zeros(layout.span + offset, dtype=dtype, device=self._contest.device)[offset:]


@contextmanager
def _racing() -> Iterator[None]:
    token = IS_RACING.set(True)
    try:
        yield
    finally:
        IS_RACING.reset(token)


def _stand_ins(parameter: Tensor, layout: Layout) -> Iterator[Tensor]:
    """As many weights of this layout as a parameter's memory holds."""
    if parameter.dtype == getattr(torch, layout.dtype.name):
        flat = parameter.detach().view(-1)
        for start in range(0, len(flat) - layout.span + 1, round_up(layout.span, _PIECE_ALIGNMENT)):
            if (flat[start:].data_ptr() % ALIGNMENT == 0) == layout.aligned:
                yield _view(flat[start:], layout)


def _view(memory: Tensor, layout: Layout) -> Tensor:
    # An axis of one element may have any stride, but PyTorch's kernels look for the usual one.
    usual = Layout.dense(layout.dtype, layout.shape).strides
    axes = zip(layout.shape, layout.strides, usual, strict=True)
    return memory.detach().as_strided(layout.shape, [own if n > 1 else dense for n, own, dense in axes])


def _product(a: Tensor, b: Tensor, bias: Any, out: Tensor) -> Callable[[], Tensor]:
    """As Inductor would call it."""
    if b.ndim == 2 and (bias is None or bias.ndim == 1):
        flat = a.view(-1, a.shape[-1]) if a.is_contiguous() else a
        if flat.ndim != 2:
            return partial(functional.linear, a, b.mT, bias)
        a, out = flat, out.view(-1, b.shape[1])
    if a.ndim == b.ndim == 2:
        return partial(torch.mm, a, b, out=out) if bias is None else partial(torch.addmm, bias, a, b, out=out)
    if bias is None:
        return partial(torch.matmul, a, b)
    if a.ndim == b.ndim == 3 and len(a) == len(b):
        return partial(torch.baddbmm, bias, a, b, out=out)
    return lambda: torch.matmul(a, b).add_(bias)


def _activation(name: str) -> Callable[[Tensor], Tensor]:
    spelled = ACTIVATIONS[name]
    function = getattr(functional, f"{spelled.torch}_", getattr(functional, spelled.torch))
    return partial(function, **spelled.options)


def _in_turn(first: Call, second: Call) -> None:
    first()
    second()


def _then(product: Callable[[], Tensor], activate: Callable[[Tensor], Tensor]) -> Tensor:
    return activate(product())
