"""The toolkit for data that is made, referenced and compared on a torch device."""

from collections.abc import Sequence
from typing import Any

import torch

from tilewright.kernel.calling import Array
from tilewright.reference.toolkit import Toolkit


class TorchToolkit(Toolkit):
    xp = torch
    chunk = 1 << 25  # Launches are few, and temporaries are bounded.
    slow_float64 = False  # Nor can a float32 product be trusted: a global switch may make it TF32.

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._generator = torch.Generator(device)

    def full(self, count: int, value: int, dtype: str) -> Array:
        return torch.full((count,), value, dtype=getattr(torch, dtype), device=self._device)

    def arange(self, count: int) -> Array:
        return torch.arange(count, device=self._device)

    def upload(self, array: Array) -> Array:
        return torch.from_numpy(array).to(self._device)

    def normal(self, count: int, seed: int, dtype: str) -> Array:
        return torch.randn(count, **self._drawing(seed, dtype))

    def uniform(self, count: int, seed: int) -> Array:
        return torch.rand(count, **self._drawing(seed, "float64"))

    def random_bytes(self, count: int, seed: int) -> Array:
        return torch.randint(-128, 128, (count,), **self._drawing(seed, "int8"))

    def cast(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(torch, dtype), copy=True)

    def reinterpret(self, array: Array, dtype: str) -> Array:
        if array.numel() == 0 and array.ndim == 1:  # It may have a stride that `view` refuses.
            return array.new_empty(0, dtype=getattr(torch, dtype))
        return array.view(getattr(torch, dtype))

    def strided(self, flat: Array, shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
        return flat.as_strided(tuple(shape), tuple(strides), flat.storage_offset() + offset)

    def erf(self, flat: Array) -> Array:
        return torch.erf(flat)

    def norm(self, flat: Array) -> Array:
        return torch.linalg.vector_norm(flat)

    def fetch(self, scalars: Sequence[Array]) -> list[float]:
        return torch.stack([scalar.double() for scalar in scalars]).tolist() if scalars else []

    def _drawing(self, seed: int, dtype: str) -> dict[str, Any]:
        generator = self._generator.manual_seed(seed)
        return {"generator": generator, "dtype": getattr(torch, dtype), "device": self._device}
