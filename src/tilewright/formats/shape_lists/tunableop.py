"""PyTorch's TunableOp files, with results or without."""

import re

from tilewright.formats.shape_lists.call import Call, Matrix, as_size, blas_call, is_transposed
from tilewright.problem.errors import InputError

# TunableOp's verbose messages have the same words, in parentheses.
_OPERATOR = re.compile(r"(?i:Gemm(?:AndBias|StridedBatched)?TunableOp)_[\w:<>]++(?![()])")
# A spreadsheet takes the first entry for its column names, and may spell those as words.
_AS_WORDS = re.compile(r"Tunable Op \w+ [NT]{2}\b.*", re.IGNORECASE)
_SIZES = re.compile(r"(?<![\w(])[ntcNTC]{2}_\d\w*+")
_ENTRY = re.compile(
    r"Gemm(?P<kind>\w*?)TunableOp_(?P<type>Float[48]_[^_]+|[^_]+)\S*_[NT]{2},"
    r"(?P<transposes>[ntc]{2})_(?P<sizes>\d+_\d+_\d+)(?:_B_(?P<batch>\d+))?"
    r"(?:_ld_(?P<leading>\d+_\d+_\d+))?(?:_rw_\w+)?",
    re.IGNORECASE,
)


def entry_in(line: str) -> str | None:
    operator, sizes = _OPERATOR.search(line), _SIZES.search(line)
    return f"{operator and operator[0]},{sizes and sizes[0]}" if operator or sizes else None


def words_in(line: str) -> str | None:
    """What `read_entry` then refuses, so that the line is named and not passed over."""
    return found[0] if (found := _AS_WORDS.search(line)) else None


def read_entry(entry: str) -> tuple[Call, int]:
    if not (found := _ENTRY.fullmatch(entry)):
        raise InputError(
            "expected an operator and sizes, as in GemmTunableOp_float_TN,tn_96_32_64_ld_64_64_96"
        )
    type, sizes = found["type"].lower(), map(as_size, [found["batch"] or 1, *found["sizes"].split("_")])
    leading = map(as_size, (found["leading"] or "0_0_0").split("_"))
    transposes = map(is_transposed, found["transposes"] + "n")
    a, b, out = (Matrix(type, *stored) for stored in zip(transposes, leading, strict=True))
    bias = type if found["kind"].lower() == "andbias" else None
    return blas_call(tuple(sizes), a, b, out, bias=bias, tf32=type == "tf32"), 1
