"""A product of tensors whose B is quantised. The rules for derivatives and batches take it as packed."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from tilewright.dispatch.launcher import Options
from tilewright.dispatch.torch.products import TensorProduct
from tilewright.kernel.expanding import expanded
from tilewright.problem.blocks import Blocks
from tilewright.problem.signature import B_ROLES

# Those of the op, with their types.
PARAMETERS = {
    **{"a": "Tensor", "b": "Tensor", "c": "Tensor?", "b_zero": "Tensor?", "b_scale": "Tensor"},
    **{"blocks": "int[]", "op": "str", "extended": "bool", "alpha": "float", "beta": "float"},
    **{"trans_a": "bool", "precision": "str", "backend": "str?", "out_dtype": "ScalarType?"},
}


@dataclass(frozen=True)
class QuantisedProduct(TensorProduct):
    """B has any transpose applied."""

    b_scale: Tensor | None = None
    blocks: Sequence[int] = ()  # The fields of `Blocks`, if it has them.

    @classmethod
    def of(cls, *arguments: object) -> "QuantisedProduct":
        """From those of the op."""
        given: dict[str, Any] = dict(zip(PARAMETERS, arguments, strict=True))
        b, blocks = given["b"], given["blocks"]
        return cls(**given, packed_shape=(blocks[2], b.shape[0]) if blocks else tuple(b.shape))

    @property
    def parts(self) -> list[Tensor]:
        return [x for x in (self.b_scale, self.b_zero) if x is not None and x.is_floating_point()]

    def call(self) -> Tensor:
        # vmap gives a vector its axis of columns.
        is_widened = not self.blocks and len(self.b_shape) > self.b.ndim
        named = {name: getattr(self, name) for name in PARAMETERS}  # torch 2.11 does not trace `vars`.
        named["b"] = self.b[:, None] if is_widened else self.b
        result: Tensor = torch.ops.tilewright._quantised.default(*named.values())
        return result

    def launch(self) -> Tensor:
        settings = (self.op, self.backend, self.trans_a, False, True, self.precision, self.extended)
        options = Options(*settings, blocks=Blocks(*self.blocks) if self.blocks else None)  # type: ignore[arg-type]
        arrays = {"a": self.a, "b": self.b, "bias": self.c, "b_zero": self.b_zero, "b_scale": self.b_scale}
        if self.blocks:  # A compiler may choose other strides.
            arrays |= {
                role: x.contiguous() for role, x in arrays.items() if role in B_ROLES and x is not None
            }
        return self._run(options, arrays | {"out": None})

    def unpacked(self) -> TensorProduct:
        assert self.b_scale is not None
        b = expanded(self.b, self.b_scale, self.b_zero, Blocks(*self.blocks) if self.blocks else None)
        plain = {field.name: getattr(self, field.name) for field in fields(TensorProduct)}
        plain.update(b=b.to(self.a.dtype), b_zero=None, packed_shape=None)
        plain.update(precision="full" if self.precision == "int8" else self.precision)
        return TensorProduct(**plain)
