"""What an epilogue reads once per row or per column, so that a kernel can fetch it ahead of its loop."""

from dataclasses import dataclass

from tilewright.backends.cuda.codegen.factors import Factors
from tilewright.problem.dtypes import FLOAT32, INT32, DType
from tilewright.problem.problem import Operand
from tilewright.problem.signature import ADDENDS


@dataclass(frozen=True, slots=True)
class LineValue:
    name: str
    side: str  # "a" for rows, "b" for columns.
    source: str
    axis: str = "line"
    fields: tuple[int, ...] = (0,)  # These are added up.
    cast: DType | None = None
    bitcast: bool = False
    less: int = 0

    @property
    def is_addend(self) -> bool:
        return self.source in ADDENDS


def _is_per_line(addend: Operand) -> bool:
    return not (addend.row_stride and addend.column_stride)


def addend_values(factors: Factors) -> list[LineValue]:
    return [
        LineValue(f"{role}_values", "a" if x.row_stride else "b", role, "row" if x.row_stride else "column")
        for role, x in factors.addends
        if _is_per_line(x)
    ]


def line_values(factors: Factors, *, summed: str = "", with_addends: bool = True) -> list[LineValue]:
    """`summed` names the sides whose sums the kernel makes itself."""
    values = addend_values(factors) if with_addends else []
    for side, own, other in (("a", factors.left, factors.right), ("b", factors.right, factors.left)):
        notes = f"{side}_notes"
        if own.zero:
            values.append(
                LineValue(f"{side}_offset", side, f"{side}_zero", cast=INT32, less=128 * own.unsigned)
            )
        if other.is_offset and side not in summed:
            values.append(LineValue(f"{side}_sums", side, notes, fields=tuple(range(own.fields))))
        if factors.is_split:
            values.append(LineValue(f"{side}_root", side, notes, cast=FLOAT32, bitcast=True))
            values.append(LineValue(f"{side}_lost", side, notes, fields=(1,), cast=FLOAT32, bitcast=True))
    return values
