"""How a Gluon kernel's threads share a block of lines × K that they load, and then write along K."""

from dataclasses import dataclass

from tilewright.backends.cuda.codegen.factors import Factor

_LINE, _K = 0, 1


@dataclass(frozen=True, slots=True)
class BlockLayouts:
    """As Gluon source. Both give a thread the same elements, so going from one to the other moves no data."""

    # Registers run along the factor's contiguous axis, which lets loads be wide. Triton 3.6 reduces
    # wrongly over some linear layouts, so this one is for loading only.
    read: str
    written: str  # Registers run along K.


def block_layouts(factor: Factor, lines: int, depth: int, warps: int, written_size: int) -> BlockLayouts:
    """Each thread holds a run along K for one wide store.

    Where the lines are what is contiguous, it holds several lines too, and so transposes in its registers.
    """
    share = max(lines * depth // (32 * warps), 1)
    # Bytes are summed in fours along K, so no run may be shorter.
    own_lines = 1 if factor.along_k else min(4, lines, max(share // 4, 1))
    own_depth = min(16 // written_size, depth, share // own_lines)
    # Eight lanes across contiguous lines read at least a whole 32-byte sector.
    line_lanes = 1 if factor.along_k else min(8, lines // own_lines)
    depth_lanes = min(32 // line_lanes, depth // own_depth)
    line_lanes = 32 // depth_lanes
    line_warps = min(warps, max(lines // (own_lines * line_lanes), 1))
    per_thread, per_warp = [own_lines, own_depth], [line_lanes, depth_lanes]
    per_block = [line_warps, warps // line_warps]
    written = f"gl.BlockedLayout({per_thread}, {per_warp}, {per_block}, [1, 0])"
    if factor.along_k:
        return BlockLayouts(written, written)

    extents, covered = (lines, depth), [1, 1]

    def bases(axis: int, count: int) -> list[list[int]]:
        """The next bits of the index along `axis`. Past the block's edge, threads hold copies."""
        steps = [covered[axis] << bit for bit in range(count.bit_length() - 1)]
        covered[axis] *= count
        steps = [step if step < extents[axis] else 0 for step in steps]
        return [[step, 0] if axis == _LINE else [0, step] for step in steps]

    registers = bases(_LINE, own_lines) + bases(_K, own_depth)
    lanes, warp_bits = (
        bases(_K, counts[_K]) + bases(_LINE, counts[_LINE]) for counts in (per_warp, per_block)
    )
    for axis in (_K, _LINE):
        registers += bases(axis, max(extents[axis] // covered[axis], 1))
    read = f"gl.DistributedLinearLayout(\n    {registers},\n    {lanes}, {warp_bits}, [], {[lines, depth]})"
    return BlockLayouts(read, written)
