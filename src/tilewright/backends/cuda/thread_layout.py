"""How a Gluon kernel's threads share a block of lines × K that they load, and then write along K."""

from dataclasses import dataclass

from tilewright.backends.cuda.factors import Factor

_LINE, _K = 0, 1


@dataclass(frozen=True, slots=True)
class BlockLayouts:
    """As Gluon source. Both give a thread the same elements, so going from one to the other moves no data."""

    read: str  # Registers run along the factor's contiguous axis, which lets loads be wide.
    written: str  # Registers run along K.


def block_layouts(factor: Factor, lines: int, depth: int, warps: int, written_size: int) -> BlockLayouts:
    """Each thread holds a run along K for one wide store.

    Where the lines are what is contiguous, it holds several lines too, and so transposes in its registers.
    """
    extents, covered = (lines, depth), [1, 1]

    def take(axis: int) -> list[int]:
        """The next bit of an index along `axis`, or along the other once that is used up."""
        for chosen in (axis, 1 - axis):
            if covered[chosen] < extents[chosen]:
                covered[chosen] *= 2
                return [covered[chosen] // 2 * (chosen == _LINE), covered[chosen] // 2 * (chosen == _K)]
        return [0, 0]

    def run(axis: int, length: int) -> list[list[int]]:
        return [take(axis) for _ in range(min(length, extents[axis]).bit_length() - 1)]

    share = max(lines * depth // (32 * warps), 1)
    along_lines = run(_LINE, 1 if factor.along_k else min(4, share))
    along_k = run(_K, min(16 // written_size, share // covered[_LINE]))
    if factor.along_k:
        lane_axes = [_K] * 5
    else:
        # Reads cover whole 32-byte sectors, and eight neighbouring lanes write to different banks.
        lane_axes = [_LINE, _K, _K, _LINE, _LINE if factor.dtype.size == 1 else _K]
    lanes = [take(axis) for axis in lane_axes]
    warp_bits = [take(_LINE) for _ in range(warps.bit_length() - 1)]
    repeats = run(_K, depth // covered[_K]) + run(_LINE, lines // covered[_LINE])

    def source(registers: list[list[int]]) -> str:
        bases = f"{registers + repeats},\n    {lanes}, {warp_bits}, []"
        return f"gl.DistributedLinearLayout(\n    {bases}, {[lines, depth]})"

    return BlockLayouts(source(along_lines + along_k), source(along_k + along_lines))
