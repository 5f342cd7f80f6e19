"""A tensor in memory of its own, with poison in the gaps of its layout and in guard bands round it."""

from functools import cached_property
from math import prod

from tilewright.kernel.calling import Array
from tilewright.kernel.sizes import round_up
from tilewright.problem.signature import ALIGNMENT, Layout
from tilewright.reference.toolkit import Toolkit, word_size, word_type

# Both are NaN in every float type of 16 bits or more. They differ, so that a kernel which copies from beyond
# an input to beyond the output is caught.
INPUT_POISON = 0xFFFF_FFFF_FFFF_FFFF
OUTPUT_POISON = 0x7FFD_7FFD_7FFD_7FFD

_PAGE = 4096
_GUARD_ROWS = 256  # A whole stray tile lands in the guard, and not in the reference.
_MAX_GUARD = 1 << 20
_COPY_ALIGNMENT = 512  # As a GPU allocator gives.


def signed(bits: int, size: int) -> int:
    """The low `size` bytes, as a signed integer."""
    half = 1 << (8 * size - 1)
    return (bits + half) % (2 * half) - half


def distinct_shape(layout: Layout) -> tuple[int, ...]:
    """The shape with its broadcast axes collapsed."""
    return tuple(e if s else min(e, 1) for e, s in zip(layout.shape, layout.strides, strict=True))


def guard_bytes(layout: Layout) -> int:
    row_bytes = layout.dtype.size * max(layout.strides[-2:], default=1)
    return min(round_up(_GUARD_ROWS * row_bytes + 1, _PAGE), _MAX_GUARD)


class Storage:
    def __init__(self, toolkit: Toolkit, layout: Layout, poison: int) -> None:
        self._toolkit, self._layout = toolkit, layout
        size, word = layout.dtype.size, word_size(layout.dtype)
        self._poison = signed(poison, word)
        self._words_each = size // word
        # In elements. Allocations are aligned, so one element more is not.
        self._shift = int(not layout.aligned and size < ALIGNMENT)
        self._start = guard_bytes(layout) // size + self._shift
        count = (2 * self._start + layout.span) * self._words_each
        self._memory = toolkit.full(count, self._poison, word_type(layout.dtype))
        self.array = self._views(self._memory, [self._start])[0]

    def write(self, words: Array) -> None:
        """Set the distinct elements, in row-major order."""
        distinct = self._distinct(self._memory)
        distinct[...] = words.reshape(distinct.shape)

    def poison(self) -> None:
        self._memory[...] = self._poison

    def trespassed(self) -> Array:
        """Whether anything but the elements was written: a boolean that is still on the device."""
        if self._layout.span > prod(self._layout.shape):
            return ((self._memory != self._poison) & self._outside).any()
        guard, span = self._start * self._words_each, self._layout.span * self._words_each
        return (self._toolkit.strided(self._memory, (2, guard), (guard + span, 1), 0) != self._poison).any()

    def copies(self, count: int) -> list[Array]:
        """Arrays of the same layout and contents, cut from one allocation."""
        if count == 0:
            return []
        dtype, each = self._layout.dtype, self._words_each
        length = self._shift + self._layout.span
        pitch = round_up(length * dtype.size + 1, _COPY_ALIGNMENT) // dtype.size
        pool = self._toolkit.full(count * pitch * each, self._poison, word_type(dtype))
        first = (self._start - self._shift) * each
        pool.reshape(count, pitch * each)[:, : length * each] = self._memory[first : first + length * each]
        return self._views(pool, [copy * pitch + self._shift for copy in range(count)])

    @cached_property
    def _outside(self) -> Array:
        outside = self._toolkit.full(len(self._memory), 1, "bool")
        self._distinct(outside)[...] = False
        return outside

    def _distinct(self, flat: Array) -> Array:
        each = self._words_each
        strides = (*(stride * each for stride in self._layout.strides), 1)
        return self._toolkit.strided(flat, (*distinct_shape(self._layout), each), strides, self._start * each)

    def _views(self, words: Array, offsets: list[int]) -> list[Array]:
        layout = self._layout
        elements = self._toolkit.reinterpret(words, layout.dtype.name)
        return [self._toolkit.strided(elements, layout.shape, layout.strides, offset) for offset in offsets]
