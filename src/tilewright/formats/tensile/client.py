"""The GlobalParameters that shape a problem: its data, its scalars and its batch strides."""

import math
import re
from dataclasses import dataclass

from tilewright.formats.fields import as_flag, as_list, as_number
from tilewright.formats.tensile.keys import GLOBALS, Remarks
from tilewright.formats.tensile.values import as_mapping, as_whole
from tilewright.problem.errors import InputError, at

_CONSTANTS = {0: 0.0, 1: 1.0, 2: 2.0, 17: -1.0}
_NOT_FINITE = {4: math.nan, 5: math.inf}
_RANDOM = 3
_NAMES = {"zero": 0, "one": 1, "two": 2, "random": 3, "nan": 4, "inf": 5, "negone": 17}
# Any numbers do for random ones. These are whole, as int8 needs, and the same in every run.
_RANDOM_ALPHA, _RANDOM_BETA = 3.0, -2.0
_STRIDE = re.compile(r"(?<!\S)--stride[_-]([abcd])(?:\s+|=)(\d{1,12})(?!\S)")


@dataclass(frozen=True, slots=True)
class Client:
    alpha: float
    beta: float
    constants: dict[str, float | None]  # By the end of a DataInitType key. None is random data.
    batch_strides: dict[str, int]  # By tensor, where ClientArgs sets one.
    prints_rejections: bool
    activation_arguments: tuple[float, ...]


def read_client(value: object, remarks: Remarks) -> Client:
    given = as_mapping(value)
    remarks.sort(GLOBALS, *given)

    def initial(key: str, default: float | None, random: float | None = None) -> float | None:
        if (written := given.get(key)) is None:
            return default
        with at(key):
            code = _NAMES[name] if (name := str(written).lower()) in _NAMES else as_whole(written)
        constants = _CONSTANTS | (_NOT_FINITE if random is None else {})
        if code not in (*constants, _RANDOM, -1):
            remarks.notice(f"{key}: {code} has no counterpart here; random data takes its place")
        return default if code == -1 else constants.get(code, random)

    both = initial("DataInitTypeAB", None)
    defaults = {"A": both, "B": both, "C": None, "Bias": None, "ScaleAlphaVec": None}
    defaults |= {f"Scale{tensor}": 2.0 for tensor in "ABCD"}
    constants = {tensor: initial(f"DataInitType{tensor}", default) for tensor, default in defaults.items()}
    alpha, beta = initial("DataInitTypeAlpha", 2, _RANDOM_ALPHA), initial("DataInitTypeBeta", 2, _RANDOM_BETA)

    arguments = given.get("ClientArgs") or ""
    if not isinstance(arguments, str):
        raise InputError('ClientArgs: expected text, such as "--stride_b 0"')
    strides = {tensor.upper(): int(stride) for tensor, stride in _STRIDE.findall(arguments)}
    if rest := " ".join(_STRIDE.sub("", arguments).split()):
        remarks.notice(f"ClientArgs: {rest!r} has no counterpart here; only --stride_a to --stride_d do")
    with at("PrintSolutionRejectionReason"):
        prints_rejections = as_flag(given.get("PrintSolutionRejectionReason") or False)
    with at("DataInitValueActivationArgs"):
        numbers = tuple(map(as_number, as_list(given.get("DataInitValueActivationArgs") or [2.0, 2.0])))
        if not all(abs(number) < 2**31 for number in numbers):
            raise InputError(f"expected numbers within ±2^31, found {list(numbers)}")
    return Client(alpha or 0.0, beta or 0.0, constants, strides, prints_rejections, numbers)
