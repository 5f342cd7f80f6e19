"""Matrix units take subnormal bfloat16 for zero, and flush subnormal sums. No result may show that.

Packing notes the least exponent in each row of X and each column of Y. Where two of those could meet in a
subnormal, the tile multiplies the same packed pairs as plain float32.
"""

from functools import reduce

from tilewright.backends.cpu.codegen.ir import F32, I16, I32, Value, Variable

NO_EXPONENT = 256  # Of a line of zeros.
# Above this sum of biased exponents, the last bit of a product is normal, and so is any sum but zero.
_LEAST_SAFE = 2 * (127 + 7) - 126


class LeastExponents:
    """In each lane, among the numbers that are not zero. That of a subnormal is 0."""

    def __init__(self, like: Value) -> None:
        self._least = Variable("least", like.function.constant(like.viewed(I16).type, -1))

    def note(self, pairs: Value) -> None:
        # Without its sign and less one, zero is the largest unsigned number.
        sizes = (pairs.viewed(I16) << 1) - 1
        least = pairs.function.call(f"llvm.umin.{sizes.type.suffix}", sizes.type, sizes, self._least.get())
        self._least.set(least)

    def by_lane(self) -> Value:
        both = self._least.get().viewed(I32)
        return (both & 0xFFFF).at_most(both >> 16) + 1 >> 8

    def overall(self) -> Value:
        return _least_lane(self.by_lane())


def _least_lane(lanes: Value) -> Value:
    return lanes.function.call(f"llvm.vector.reduce.smin.{lanes.type.suffix}", I32, lanes)


def could_flush(rows: Value, columns: list[Value]) -> Value:
    """From the vectors of a tile's exponents."""
    x, y = _least_lane(rows), _least_lane(reduce(Value.at_most, columns))
    return (x + y < _LEAST_SAFE) | x.at_most(y).equals(0)


def add_unflushed(totals: list[Variable], x_row: Value, ys: list[Value], y_pitch: int, words: Value) -> None:
    """One row of a tile."""
    f, whole = words.function, I32.times(totals[0].type.lanes)
    with f.loop("word", 0, words) as word:
        x = (x_row + word * I32.bytes).load(I32, "x").splat(whole.lanes)
        for y, total in zip(ys, totals, strict=True):
            pairs = (y + word * y_pitch).load(whole, "y")
            for left, right in ((x & -0x10000, pairs & -0x10000), (x << 16, pairs << 16)):
                total.set(left.viewed(F32).times_plus(right.viewed(F32), total.get()))
