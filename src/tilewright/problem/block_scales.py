"""What one scale of a factor of 8-bit floats covers, as the shapes tell it."""

from tilewright.problem.errors import InputError

_SHALLOWEST = 16


def covered(name: str, matrix: tuple[int, ...], scales: tuple[int, ...]) -> tuple[int, int]:
    """Rows and columns. Both shapes have two axes, as in the product."""
    lines, k_axis = (0, 1) if name == "a" else (1, 0)
    sides = [_side(extent, count) for extent, count in zip(matrix, scales, strict=True)]
    sides[lines] = 1 if scales[lines] == 1 else sides[lines]
    sides[k_axis] = max(sides[k_axis], _SHALLOWEST) if scales[k_axis] == 1 else sides[k_axis]
    if not all(sides) or sides[k_axis] < _SHALLOWEST or (name == "a" and sides[lines] > 1):
        usual = (1, 128) if name == "a" else (128, 128)
        example = [-(-extent // side) for extent, side in zip(matrix, usual, strict=True)]
        rule = f"a power of two from {_SHALLOWEST} along K, and "
        rule += "one row" if name == "a" else "a power of two along N"
        raise InputError(
            f"{name}'s scale is a matrix of {list(scales)}, for values of {list(matrix)}. "
            f"A block has {rule}; {usual[0]}×{usual[1]} needs {example}"
        )
    return sides[0], sides[1]


def _side(extent: int, count: int) -> int:
    """The power of two that cuts the extent into so many blocks, or else 0."""
    side = 1 << (-(-extent // max(count, 1)) - 1).bit_length()
    return side if -(-extent // side) == count else 0
