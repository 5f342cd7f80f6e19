"""What is made once from a model's weights, and made again when they change."""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tilewright.dispatch.arrays import as_numpy, is_addressable
from tilewright.problem.signature import Layout
from tilewright.torch.fused import packed_contents

_SAMPLES_PER_AXIS = 8


@dataclass(frozen=True, slots=True, eq=False)
class Recipe:
    """Several weights are stacked, along a new first axis."""

    inputs: tuple[int, ...]  # The weights' places among the graph's inputs.
    layout: Layout  # Of each of them.
    shape: tuple[int, ...]  # Of the stack, or of the one weight.
    packed: bool
    trans_b: bool = False

    def make(self, weights: Sequence[Tensor]) -> Tensor:
        joined = torch.stack(list(weights)).view(self.shape) if len(weights) > 1 else weights[0]
        return packed_contents(joined, self.trans_b) if self.packed else joined


class _Stamp:
    """Tells whether a weight is as it was, without waiting for its device."""

    __slots__ = ("_address", "_sample", "_sampled", "_storage", "_version")

    def __init__(self, weight: Tensor) -> None:
        self._version, self._address = weight._version, weight.data_ptr()
        self._storage = weakref.ref(weight.untyped_storage())
        self._sample = self._sampled = None
        if weight.is_cpu and is_addressable(weight):
            # A write through `.data` leaves the version alone. On the host, a few values are cheap to watch.
            self._sample = as_numpy(weight)[
                tuple(slice(None, None, -(-n // _SAMPLES_PER_AXIS)) for n in weight.shape)
            ]
            self._sampled = self._sample.tobytes()

    def holds(self, weight: Tensor) -> bool:
        return (
            weight._version == self._version
            and weight.data_ptr() == self._address
            and weight.untyped_storage() is self._storage()
            and (self._sample is None or self._sample.tobytes() == self._sampled)
        )


class _Constant:
    __slots__ = ("stamps", "value", "watchers")

    def __init__(self, value: Tensor, watchers: list[weakref.ref[Tensor]]) -> None:
        self.value, self.watchers = value, watchers
        self.stamps: list[_Stamp] = []


# Graphs for other shapes share a weight's constants, which last as long as the weight does.
_constants: dict[object, _Constant] = {}
_forms: dict[object, int] = {}
_making = threading.Lock()


class Supply:
    """The further inputs of one graph. Several instances of a module may share that graph."""

    def __init__(self, recipes: Sequence[Recipe]) -> None:
        self._recipes = [(_form_of(recipe), recipe) for recipe in recipes]

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        values = []
        for form, recipe in self._recipes:
            weights = [inputs[place] for place in recipe.inputs]
            key = (form, *map(id, weights))
            constant = _constants.get(key)
            if constant is None or not all(map(_Stamp.holds, constant.stamps, weights)):
                constant = _refreshed(key, recipe, weights)
            values.append(constant.value)
        return values


def _form_of(recipe: Recipe) -> int:
    """A number, which is far quicker to hash."""
    with _making:
        return _forms.setdefault((recipe.layout, recipe.shape, recipe.packed, recipe.trans_b), len(_forms))


def _refreshed(key: object, recipe: Recipe, weights: Sequence[Tensor]) -> _Constant:
    # A tensor made in inference mode could not be refreshed outside it.
    with _making, torch.inference_mode(False), torch.no_grad():
        stamps, value, constant = list(map(_Stamp, weights)), recipe.make(weights), _constants.get(key)
        if constant is not None and constant.value.device == value.device:
            constant.value.copy_(value)  # In place, so that CUDA graphs which hold its address stay right.
        else:
            constant = _Constant(
                value, [weakref.ref(w, lambda _: _constants.pop(key, None)) for w in weights]
            )
        constant.stamps = stamps
        _constants[key] = constant
        return constant
