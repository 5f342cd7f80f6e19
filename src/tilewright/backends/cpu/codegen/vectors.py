"""Moving vectors: partial and strided loads and stores, prefetches and transposes."""

from collections.abc import Callable, Sequence
from functools import cache

from tilewright.backends.cpu.codegen.ir import I8, I16, I32, I64, POINTER, VOID, Function, Type, Value
from tilewright.backends.cpu.codegen.isa import Isa

# How many leading lanes take part: None is all. A run-time count may be negative, or more than all.
Count = Value | int | None


def remaining(count: Count, done: int) -> Count:
    return None if count is None else count - done


def first_lanes(count: Value, lanes: int) -> Value:
    narrow = I32 if lanes <= 16 else I16 if lanes == 32 else I8
    limit = count.at_most(lanes).at_least(0).cast("trunc", narrow)
    return count.function.lane_numbers(narrow.times(lanes)) < limit.splat(lanes)


def read(isa: Isa, address: Value, type: Type, count: Count = None, stride: Value | None = None) -> Value:
    """Lanes past the count are zero, and their memory is not touched."""
    f = address.function
    if stride is not None:
        return call_helper(_gather, type, type, address, _clamped(f, count, type), stride)
    if count is None or (isinstance(count, int) and count >= type.lanes):
        return address.load(type)
    if isinstance(count, int):
        return address.load(type.times(count)).shuffle([min(lane, count) for lane in range(type.lanes)])
    if not isa.masks(type.element_bytes):
        return call_helper(_read_first, type, type, address, _clamped(f, count, type))
    return read_masked(address, type, first_lanes(count, type.lanes))


def read_masked(address: Value, type: Type, mask: Value) -> Value:
    f = address.function
    arguments = (address, f.constant(I32, 1), mask, f.constant(type, 0))
    return f.call(f"llvm.masked.load.{type.suffix}.p0", type, *arguments)


def write(isa: Isa, address: Value, value: Value, count: Count = None, stride: Value | None = None) -> None:
    f, type = address.function, value.type
    if stride is not None:
        call_helper(_scatter, type, VOID, address, _clamped(f, count, type), stride, value)
    elif count is None or (isinstance(count, int) and count >= type.lanes):
        address.store(value)
    elif isinstance(count, int):
        address.store(value.shuffle(range(count)))
    elif isa.masks(type.element_bytes):
        arguments = (value, address, f.constant(I32, 1), first_lanes(count, type.lanes))
        f.call(f"llvm.masked.store.{type.suffix}.p0", VOID, *arguments)
    else:
        call_helper(_write_first, type, VOID, address, _clamped(f, count, type), value)


def prefetch(address: Value, level: int) -> None:
    """Never faults, whatever the address."""
    f = address.function
    f.call("llvm.prefetch.p0", VOID, address, *(f.constant(I32, flag) for flag in (0, 4 - level, 1)))


def zip_in_blocks(left: Value, right: Value, unit: int, block: int) -> tuple[Value, Value]:
    """Interleave runs of `unit` lanes within each block: from its low half, and from its high half."""
    lanes = left.type.lanes

    def half(first: int) -> Value:
        order = [
            side + base + run + lane
            for base in range(0, lanes, block)
            for run in range(first, first + block // 2, unit)
            for side in (0, lanes)
            for lane in range(unit)
        ]
        return left.shuffle(order, right)

    return half(0), half(block // 2)


def interleave(rows: Sequence[Value]) -> list[Value]:
    """Lane 0 of every row, then lane 1 of every row, and so on, in as many vectors as there are rows."""
    count, type = len(rows), rows[0].type
    if count == 1:
        return list(rows)
    # x86 interleaves only within 128 bits, so each row's runs first go to the block that will need them.
    blocks, run = type.bytes // 16, Type(f"i{128 // count}")
    order = [piece * blocks + block for block in range(blocks) for piece in range(count)]
    spread = [row.viewed(run).shuffle(order).viewed(type) for row in rows]
    return _zip_all(spread, 1, 16 // type.element_bytes)


def deal(run: Sequence[Value]) -> list[Value]:
    """The inverse of `interleave`."""
    dealt, lanes = list(run), run[0].type.lanes
    for _ in range(len(run).bit_length() - 1):
        pairs = list(zip(dealt[::2], dealt[1::2], strict=True))
        dealt = [left.shuffle(range(odd, 2 * lanes, 2), right) for odd in (0, 1) for left, right in pairs]
    return dealt


def of_scalars(scalars: Sequence[Value]) -> Value:
    f, type = scalars[0].function, scalars[0].type.times(len(scalars))
    vector = f.constant(type, 0)
    for lane, scalar in enumerate(scalars):
        vector = f.assign(type, f"insertelement {vector}, {scalar}, i32 {lane}", "lanes")
    return vector


def _zip_all(rows: Sequence[Value], unit: int, block: int) -> list[Value]:
    if len(rows) == 1:
        return list(rows)
    pairs = [zip_in_blocks(*pair, unit, block) for pair in zip(rows[::2], rows[1::2], strict=True)]
    return [row for halves in zip(*pairs, strict=True) for row in _zip_all(halves, unit * 2, block)]


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Of a square: first within blocks of 128 bits, then of the blocks."""
    lanes, block = len(rows), 16 // rows[0].type.element_bytes
    result = [row for at in range(0, lanes, block) for row in _zip_all(rows[at : at + block], 1, block)]
    for _ in range((lanes // block).bit_length() - 1):
        groups = [result[at : at + block] for at in range(0, lanes, block)]
        result = [
            left.shuffle([lane for lane in range(2 * lanes) if lane // block % 2 == parity], right)
            for parity in (0, 1)
            for lefts, rights in zip(groups[::2], groups[1::2], strict=True)
            for left, right in zip(lefts, rights, strict=True)
        ]
    return result


def lane_sums(vectors: Sequence[Value]) -> Value:
    """Lane i is the sum of the lanes of vectors[i]; any further lanes mean nothing.

    Each step adds one half to the other, so rotating a vector's lanes leaves the bits of its sum the same.
    """
    lanes, level = vectors[0].type.lanes, list(vectors)
    for halving in range(1, lanes.bit_length()):
        half = lanes >> halving
        lows, highs = ([lane for lane in range(2 * lanes) if lane // half % 2 == side] for side in (0, 1))
        pairs = [(level[at], level[min(at + 1, len(level) - 1)]) for at in range(0, len(level), 2)]
        level = [left.shuffle(lows, right) + left.shuffle(highs, right) for left, right in pairs]
    return level[0]


def _clamped(f: Function, count: Count, type: Type) -> Value:
    return f.index(type.lanes if count is None else count).at_most(type.lanes).at_least(0)


_Helper = Callable[[Function, Type], None]


def call_helper(helper: _Helper, type: Type, result: Type, *arguments: Value) -> Value:
    """What has no instruction is a function, since a copy at each use would be slow to compile."""
    name, text = _helper_text(helper, type, result)
    f = arguments[0].function
    f.needs[text] = None
    return f.call(name, result, *arguments)


@cache
def _helper_text(helper: _Helper, type: Type, result: Type) -> tuple[str, str]:
    f = Function(f"{helper.__name__.lstrip('_')}.{type.suffix}")
    f.result = result
    helper(f, type)
    return f.name, f.text("internal ", "noinline nounwind")


def _spilled(value: Value) -> Value:
    buffer = value.function.allocate(str(value.type), "buffer")
    buffer.store(value)
    return buffer


def _copy_first(source: Value, target: Value, count: Value, type: Type) -> None:
    """One move for each bit of the count."""
    for bit in reversed(range(type.lanes.bit_length())):
        with count.function.when((count & (1 << bit)).differs(0)):
            done = (count & -(2 << bit)) * type.element_bytes
            (target + done).store((source + done).load(I8.times(type.element_bytes << bit)))


def _read_first(f: Function, type: Type) -> None:
    address, count = f.parameters(address=POINTER, count=I64)
    buffer = _spilled(f.constant(type, 0))
    _copy_first(address, buffer, count, type)
    f.leave(buffer.load(type))


def _write_first(f: Function, type: Type) -> None:
    address, count, value = f.parameters(address=POINTER, count=I64, value=type)
    _copy_first(_spilled(value), address, count, type)


def _gather(f: Function, type: Type) -> None:
    address, count, stride = f.parameters(address=POINTER, count=I64, stride=I64)
    buffer = _spilled(f.constant(type, 0))
    with f.loop("lane", 0, count) as lane:
        (buffer + lane * type.element_bytes).store((address + lane * stride).load(type.times(0)))
    f.leave(buffer.load(type))


def _scatter(f: Function, type: Type) -> None:
    address, count, stride, value = f.parameters(address=POINTER, count=I64, stride=I64, value=type)
    buffer = _spilled(value)
    with f.loop("lane", 0, count) as lane:
        (address + lane * stride).store((buffer + lane * type.element_bytes).load(type.times(0)))
