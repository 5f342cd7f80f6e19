"""A Linear layer whose weight is held in blocks of a few bits."""

import torch
from torch import Tensor, nn

from tilewright.dispatch.dispatcher import DISPATCHER
from tilewright.dispatch.launcher import Options
from tilewright.dispatch.quantised import blocks_of
from tilewright.dispatch.quantising import quantize
from tilewright.kernel.expanding import expanded
from tilewright.problem.blocks import SCALE_TYPES
from tilewright.problem.errors import InputError, at
from tilewright.problem.signature import Precision
from tilewright.problem.type_rules import check_precision


class QuantizedLinear(nn.Module):
    """`quantize_linears` turns a Linear into this where it stands, so its hooks and its other owners stay."""

    in_features: int
    out_features: int
    blocks: Tensor
    scales: Tensor
    zero_points: Tensor
    bias: Tensor | None
    options: Options

    @property
    def weight(self) -> Tensor:
        """For code that reads it. It is expanded anew each time, so a write to it has no effect."""
        return expanded(self.blocks, self.scales, self.zero_points, self.options.blocks).T.to(
            self.scales.dtype
        )

    def forward(self, input: Tensor) -> Tensor:
        if input.is_nested and input.layout == torch.strided:  # What nn.TransformerEncoder makes of padding.
            sequences = input.unbind()
            rows = self.forward(torch.cat(sequences))
            return torch.nested.as_nested_tensor(rows.split([len(x) for x in sequences]))
        parts = {"b": self.blocks, "b_scale": self.scales, "b_zero": self.zero_points}
        result: Tensor = DISPATCHER.run(
            self.options, {"a": input, "bias": self.bias, "out": None, **parts}, {}
        )
        return result

    def extra_repr(self) -> str:
        assert self.options.blocks is not None
        bits, size, _ = self.options.blocks
        return f"{self.in_features}, {self.out_features}, bits={bits}, block_size={size}"


def quantize_linears(model: nn.Module, bits: int, block_size: int, precision: Precision) -> None:
    """Nothing changes until every layer has been quantised. A subclass of Linear may compute anything."""
    blocks_of(bits, block_size, 0)
    check_precision(precision, in_blocks=True)
    made = {}
    for name, layer in model.named_modules():
        if type(layer) is nn.Linear:
            with at(f"the layer {name!r}"):
                if not isinstance(layer.weight, nn.Parameter):
                    raise InputError("its weight is computed by a hook; remove that first")
                if str(layer.weight.dtype).removeprefix("torch.") not in SCALE_TYPES:
                    raise InputError(
                        f"its weight is {layer.weight.dtype}, not one of {', '.join(SCALE_TYPES)}"
                    )
                made[layer] = quantize(layer.weight, bits=bits, block_size=block_size, trans_b=True)
    for layer, weight in made.items():
        del layer.weight
        for part in ("blocks", "scales", "zero_points"):
            layer.register_buffer(part, getattr(weight, part))
        vars(layer)["options"] = Options(
            "Gemm", precision=precision, blocks=blocks_of(bits, block_size, weight.k)
        )
        layer.__class__ = QuantizedLinear  # type: ignore[assignment]
    for module in model.modules():
        # The fused form that it infers with would expand both weights on every call and pass our kernels by.
        if isinstance(module, nn.TransformerEncoderLayer) and not made.keys().isdisjoint(module.children()):
            module.activation_relu_or_gelu = 0
