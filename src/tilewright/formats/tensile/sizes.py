"""ProblemSizes. A range is counted and indexed, and never spelled out."""

import random
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple

from tilewright.formats.fields import as_list
from tilewright.formats.tensile.keys import EXACT, SIZES, Remarks
from tilewright.formats.tensile.values import as_entries, as_whole, as_wholes
from tilewright.problem.errors import InputError, at

Strides = tuple[int, ...]
_NONE_GIVEN: Strides = (-1, -1, -1)


class Size(NamedTuple):
    m: int
    n: int
    batch: int
    k: int
    leading: tuple[int, ...] = (0, 0, 0, 0)  # Of D, C, A and B. One that is too small is raised later.
    strides: tuple[Strides, ...] = (_NONE_GIVEN,) * 4  # The same four, fastest first; -1 is the default.

    @property
    def work(self) -> int:
        return self.m * self.n * self.batch * self.k


@dataclass(frozen=True, slots=True)
class Steps:
    """A series whose step grows by `growth` each time."""

    first: int
    step: int = 0
    growth: int = 0
    count: int = 1

    def at(self, index: int) -> int:
        return self.first + index * self.step + self.growth * index * (index - 1) // 2


@dataclass(frozen=True, slots=True)
class Sizes:
    """An Exact is a range of one size."""

    series: tuple[Steps, ...]
    sources: tuple[int, ...]  # The series of M, N, the batch, K and each leading dimension.
    strides: tuple[Strides, ...] = (_NONE_GIVEN,) * 4

    @property
    def count(self) -> int:
        return prod(steps.count for steps in self.series)

    def __iter__(self) -> Iterator[Size]:
        return map(self._size, product(*([s.at(i) for i in range(s.count)] for s in self.series)))

    def sample(self, count: int) -> list[Size]:
        """The smallest, the largest, and always the same of those between."""
        total = self.count
        if total <= count:
            return list(self)
        chosen, generator = {0, total - 1} if count > 1 else {0}, random.Random(0)
        while len(chosen) < count:
            chosen.add(generator.randrange(total))
        return [self._numbered(index) for index in sorted(chosen)]

    def _numbered(self, index: int) -> Size:
        values = []
        for steps in reversed(self.series):
            index, own = divmod(index, steps.count)
            values.append(steps.at(own))
        return self._size(tuple(reversed(values)))

    def _size(self, values: tuple[int, ...]) -> Size:
        m, n, batch, k, *leading = (values[source] for source in self.sources)
        return Size(m, n, batch, k, tuple(leading), self.strides)


def read_sizes(value: object, remarks: Remarks, *, batched: bool) -> list[Sizes]:
    found = []
    for number, (form, entry) in enumerate(as_entries(value), 1):
        remarks.sort(SIZES, form)
        with at(f"{form} (size {number})"):
            if form == "Exact":
                found.append(_exact(entry, remarks, batched))
            elif form == "Range":
                found.append(_range(as_list(entry), remarks, batched))
    return found


def _exact(entry: object, remarks: Remarks, batched: bool) -> Sizes:
    strides = [_NONE_GIVEN] * 4
    if isinstance(entry, dict):
        remarks.sort(EXACT, *entry)
        for place, key in enumerate(f"strides{tensor}" for tensor in "DCAB"):
            with at(key):
                given = as_wholes(entry.get(key) or [], 0, 1, 2, 3)
                if min(given, default=0) < -1:
                    raise InputError(f"a stride is -1 for the default, or not negative; found {list(given)}")
            strides[place] = (*given, *_NONE_GIVEN)[:3]
        if (entry := entry.get("sizes")) is None:
            raise InputError("sizes is missing")
    numbers = as_wholes(entry)
    if batched and len(numbers) == 3:
        remarks.notice(
            "a batched problem has an Exact of three numbers; it is read as M, N and K, in one batch"
        )
        batched = False
    if len(numbers) - batched not in (3, 7):
        form = "[M, N, batch, K]" if batched else "[M, N, K], since Batched is not set"
        raise InputError(f"expected {form}, with or without ldd, ldc, lda and ldb; found {list(numbers)}")
    if min(numbers[: 3 + batched]) < 0:
        raise InputError(f"a size is never negative; found {list(numbers)}")
    return _sizes([Steps(number) for number in numbers], batched, tuple(strides))


def _range(items: list[object], remarks: Remarks, batched: bool) -> Sizes:
    indices = 3 + batched
    if not 0 < len(items) <= indices + 4:
        raise InputError(f"expected {indices} items and up to four leading dimensions, found {len(items)}")
    read = [_steps(item, remarks) if isinstance(item, list) else as_whole(item) for item in items]
    if any(isinstance(item, Steps) and item.first < 0 for item in read[:indices]):
        raise InputError("a size is never negative")
    return _sizes([*read, *[0] * (indices - len(read))], batched, (_NONE_GIVEN,) * 4)


def _steps(item: list[object], remarks: Remarks) -> Steps:
    numbers = as_wholes(item, 1, 2, 3, 4)
    first, last = numbers[0], numbers[-1]
    step, growth = numbers[1] if len(numbers) > 2 else first, numbers[2] if len(numbers) == 4 else 0
    if last < first:
        remarks.notice(f"the range {list(numbers)} ends before it starts; it gives {first} alone")
    if last <= first:
        return Steps(first)
    if min(step, growth) < 0 or step + growth == 0:
        raise InputError(f"the steps of {list(numbers)} never reach its end")
    step = step or growth  # A first step of 0 would only repeat the first value.
    count = bisect_right(range(last - first + 1), last, key=Steps(first, step, growth).at)
    return Steps(first, step, growth, count)


def _sizes(items: list[Steps | int], batched: bool, strides: tuple[Strides, ...]) -> Sizes:
    """A bare number among the items copies the item of that index."""
    series = [item for item in items if isinstance(item, Steps)]
    sources = []
    for index in range(len(items)):
        for _ in items:
            if isinstance(item := items[index], Steps):
                break
            if not 0 <= item < len(items):
                raise InputError(
                    f"the bare number {item} copies an index that is not there; a size is [{item}]"
                )
            index = item
        else:
            raise InputError("its bare numbers copy each other, and none is a size; a size is written [128]")
        sources.append(sum(isinstance(item, Steps) for item in items[:index]))
    one, zero = len(series), len(series) + 1
    if not batched:
        sources.insert(2, one)
    return Sizes((*series, Steps(1), Steps(0)), (*sources, *[zero] * (8 - len(sources))), strides)
