"""Timing PyTorch's own kernel against ours, on made-up data."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilewright.kernel.device import Device
from tilewright.kernel.measuring import MOST_SETS, Call
from tilewright.kernel.sizes import ceil_div, round_up
from tilewright.library.verdicts import Times
from tilewright.problem.case import Case
from tilewright.problem.epilogue import ACTIVATIONS
from tilewright.problem.signature import ALIGNMENT, Layout, Signature
from tilewright.torch.contests import Contest
from tilewright.torch.direct import launch, site_of
from tilewright.torch.fused import packed_contents
from tilewright.torch.racetrack import Racetrack, laid_out
from tilewright.torch.rewriting import GROUPED, fused_options
from tilewright.torch.weight_only import QUANTISED, pytorchs_product, quantised_arguments

_PIECE_ALIGNMENT = 256  # Elements. Libraries choose their kernels by an address's alignment.


class Race(Racetrack):
    """Calls take turns over so many weights that each has left the cache before it is read again."""

    def __init__(
        self, contest: Contest, device: Device, parameters: Sequence[Tensor], captured: bool
    ) -> None:
        super().__init__(contest.device, device, captured)
        self._contest = contest
        self._parameters = [x for x in parameters if x.device == contest.device and x.is_contiguous()]
        self._weights: dict[object, list[Tensor]] = {}

    def times(self) -> Times:
        """Of one product, so a call that serves several counts in part."""
        variants = self._contest.variants
        times: dict[str, list[float]] = {name: [] for name in self._contest.contenders}
        with self._racing():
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
        return (torch.arange(1, count + 1, device=self._place) * case.lowered.m // count).int()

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
        return laid_out(self._memory(layout).copy_(weight.as_strided((layout.span,), (1,))), layout)


def _stand_ins(parameter: Tensor, layout: Layout) -> Iterator[Tensor]:
    """As many weights of this layout as a parameter's memory holds."""
    if parameter.dtype == getattr(torch, layout.dtype.name):
        flat = parameter.detach().view(-1)
        for start in range(0, len(flat) - layout.span + 1, round_up(layout.span, _PIECE_ALIGNMENT)):
            if (flat[start:].data_ptr() % ALIGNMENT == 0) == layout.aligned:
                yield laid_out(flat[start:], layout)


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
