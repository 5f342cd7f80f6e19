"""What is made once from a model's frozen weights, and made again when they are seen to change."""

import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from tilewright.dispatch.arrays import view_of
from tilewright.dispatch.tensors import memory_as_numpy
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.signature import Layout
from tilewright.torch.fused import packed_contents

_SAMPLES_PER_AXIS = 8
_version_of = attrgetter("_version")

Maker = Callable[[Sequence[Tensor]], Tensor]  # Equal ones make the same of the same weights.


class Recipe(NamedTuple):
    inputs: tuple[int, ...]  # The weights' places among the graph's inputs and then its attributes.
    make: Maker


@dataclass(frozen=True, slots=True)
class Stack:
    """Several weights are stacked, along a new first axis."""

    layout: Layout  # Of each of them.
    shape: tuple[int, ...]  # Of the stack, or of the one weight.
    packed: bool
    trans_b: bool = False

    def __call__(self, weights: Sequence[Tensor]) -> Tensor:
        joined = torch.stack(list(weights)).view(self.shape) if len(weights) > 1 else weights[0]
        return packed_contents(joined, self.trans_b) if self.packed else joined


class _Stamp:
    """Tells whether a weight is as it was, without waiting for its device.

    It refers to the weight's storage alone, since `swap_tensors` refuses a tensor that anything refers to.
    """

    __slots__ = ("_marks", "_sample", "_sampled", "storage")

    def __init__(self, weight: Tensor, forget: Callable[[object], object]) -> None:
        view = view_of(weight, "a weight")
        self._marks = _marks([weight])
        self.storage = weakref.ref(weight.untyped_storage(), forget)
        self._sample = self._sampled = None
        if view.gpu is None and view.strides is not None:
            # A write through `.data` leaves the version alone. On the host, a few values are cheap to watch.
            steps = tuple(slice(None, None, ceil_div(n, _SAMPLES_PER_AXIS)) for n in view.shape)
            self._sample = memory_as_numpy(view, owner=None)[steps]
            self._sampled = self._sample.tobytes()

    @property
    def has_sample(self) -> bool:
        return self._sample is not None

    def sample_holds(self) -> bool:
        return self._sample is None or self._sample.tobytes() == self._sampled

    def holds(self, weight: Tensor) -> bool:
        return _marks([weight]) == self._marks and self.sample_holds()


def _marks(weights: Sequence[Tensor]) -> list[int]:
    """A storage's id is safe, since all that was made from it goes when it does."""
    storages = map(Tensor.untyped_storage, weights)
    return [*map(_version_of, weights), *map(Tensor.data_ptr, weights), *map(id, storages)]


@dataclass(slots=True)
class _Constant:
    value: Tensor
    stamps: list[_Stamp]
    stepped: bool = False  # By an optimiser, since it was made.


class _Delivery(NamedTuple):
    """All constants of a graph, so that a call checks its weights in one pass."""

    values: list[Tensor]
    marks: list[int]
    sampled: list[_Stamp]


# Graphs for other shapes share a weight's constants, which last as long as its storage does.
_constants: dict[object, _Constant] = {}
_deliveries: dict[object, _Delivery] = {}  # Emptied whenever a constant changes or goes.
_forms: dict[object, int] = {}
_making = threading.Lock()


class Supply:
    """The further inputs of one graph. Several instances of a module may share that graph."""

    def __init__(self, recipes: Sequence[Recipe]) -> None:
        self._recipes = [(_form_of(recipe.make), recipe) for recipe in recipes]
        self._places = [place for recipe in recipes for place in recipe.inputs]
        self._form = _form_of(tuple(recipes))

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        weights = [inputs[place] for place in self._places]
        key, marks = (self._form, *map(id, weights)), _marks(weights)
        last = _deliveries.get(key)
        if last and last.marks == marks and all(map(_Stamp.sample_holds, last.sampled)):
            return last.values
        constants = [_current(form, recipe, inputs) for form, recipe in self._recipes]
        sampled = [stamp for constant in constants for stamp in constant.stamps if stamp.has_sample]
        _deliveries[key] = last = _Delivery([constant.value for constant in constants], marks, sampled)
        return last.values


def _current(form: int, recipe: Recipe, inputs: Sequence[Tensor]) -> _Constant:
    weights = [inputs[place] for place in recipe.inputs]
    key = (form, *map(id, weights))
    constant = _constants.get(key)
    if constant is None or constant.stepped or not all(map(_Stamp.holds, constant.stamps, weights)):
        return _refreshed(key, recipe, weights)
    return constant


def refuse_if_freed(weight: Tensor) -> None:
    """Inductor's kernels would read it all the same."""
    if weight.data_ptr() == weight.storage_offset() * weight.itemsize:
        view_of(weight, "a weight")


def _form_of(making: object) -> int:
    """A number, which is far quicker to hash."""
    with _making:
        return _forms.setdefault(making, len(_forms))


def _refreshed(key: object, recipe: Recipe, weights: Sequence[Tensor]) -> _Constant:
    # A tensor made in inference mode could not be refreshed outside it.
    with _making, torch.inference_mode(False), torch.no_grad():
        _watch_optimisers()
        stamps = [_Stamp(weight, lambda _: _forget(key)) for weight in weights]
        value, old = recipe.make(weights), _constants.get(key)
        if old is not None and old.value.device == value.device:
            value = old.value.copy_(value)  # In place, so that CUDA graphs which hold its address stay right.
        _constants[key] = constant = _Constant(value, stamps)
        _deliveries.clear()
        return constant


def _forget(key: object) -> None:
    _constants.pop(key, None)
    _deliveries.clear()


@cache
def _watch_optimisers() -> None:
    register_optimizer_step_post_hook(torch.compiler.disable(_note_step))


def _note_step(optimiser: torch.optim.Optimizer, *_: object) -> None:
    """A fused optimiser writes to its parameters without changing their versions."""
    if not _constants:
        return
    parameters = (parameter for group in optimiser.param_groups for parameter in group["params"])
    written = {id(x.untyped_storage()) for x in parameters if torch._C._has_storage(x)}
    for constant in list(_constants.values()):
        constant.stepped |= any(id(stamp.storage()) in written for stamp in constant.stamps)
        if constant.stepped:
            _deliveries.clear()
