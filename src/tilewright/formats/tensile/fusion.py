"""What TensileLite fuses after a product: a bias, scales and an activation.

A ProblemType says which of them its kernels have. A group's final parameters choose among those, and each
choice is a problem of its own here.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from tilewright.formats.fields import as_flag, as_list, shown
from tilewright.formats.spelling import hint
from tilewright.formats.tensile.elements import element_named, why_lacking
from tilewright.formats.tensile.values import as_entries, as_whole, as_wholes
from tilewright.problem.epilogue import PIECEWISE_LINEAR
from tilewright.problem.errors import InputError, at

# Ours, by TensileLite's names. Its GELU is the approximation by tanh.
ACTIVATIONS = {
    **{"none": None, "gelu": "gelu_tanh", "geluscaling": "scaled_gelu"},
    **{"leakyrelu": "leaky_relu", "clippedrelu": "clipped_relu", "tanh": "scaled_tanh"},
    **{name: name for name in ("relu", "abs", "sigmoid", "silu", "swish", "clamp")},
}
CHOICES = ("BiasTypeArgs", "FactorDimArgs", "ActivationArgs")
_ANY = ("all", "hipblaslt_all")
_ALONG_N, _ALONG_EITHER = 2, 3


@dataclass(frozen=True, slots=True)
class Fusion:
    compute: str = ""  # The type of the scales and the activation's arguments. Empty if there are none.
    bias: str | None = None  # Its type.
    bias_batch_stride: int = 0  # -1 is its length.
    alpha_vector: bool = False
    along_n: bool = False  # The bias and the alpha vector run along N, and not along M.
    scale_ab: str = ""  # Or Scalar, or Vector.
    scale_cd: bool = False
    activation: str = "none"

    @property
    def suffix(self) -> str:
        """Of a case's name."""
        marks = {
            f"bias-{self.bias}": self.bias,
            "perbatch": self.bias_batch_stride,
            "alphavec": self.alpha_vector,
            "alongN": self.along_n,
            f"scaleAB-{self.scale_ab.lower()}": self.scale_ab,
            "scaleCD": self.scale_cd,
            self.activation: self.activation != "none",
        }
        return "".join(f"_{mark}" for mark, applies in marks.items() if applies)

    def why_unsupported(self, data: str) -> str | None:
        if data in ("c", "z") and self.suffix:
            return "a bias, a scale or an activation is not supported for a complex DataType"
        if self.activation not in ACTIVATIONS:
            known = ", ".join(sorted(ACTIVATIONS))
            return f"the activation {self.activation} is not supported; the activations are {known}"
        if self.compute in ("d", "i") and ACTIVATIONS[self.activation] not in (None, *PIECEWISE_LINEAR):
            return f"the activation {self.activation} is not supported for ComputeDataType {self.compute}"
        types = ("s", "h", "b", *{"d": "d", "i8": "i", "4xi8": "i"}.get(data, ""))
        return None if self.bias in (None, *types) else why_lacking("a bias of type", str(self.bias), types)


@dataclass(frozen=True, slots=True)
class Offer:
    """What a ProblemType leaves to its groups."""

    fusion: Fusion  # With what holds if a group says nothing.
    either_axis: bool
    any_activation: bool

    def chosen(self, choices: Mapping[str, object]) -> Iterator[Fusion]:
        """`choices` has a group's values of CHOICES. Like TensileLite, it ignores those not on offer."""
        own = self.fusion

        def listed(key: str, is_offered: object, read: Any, default: object) -> list[Any]:
            given = choices.get(key) if is_offered else None
            values = given if isinstance(given, list) else [] if given is None else [given]
            with at(key):
                return list(map(read, values)) or [default]

        for bias, along_n, activation in product(
            listed("BiasTypeArgs", own.bias, element_named, own.bias),
            listed("FactorDimArgs", self.either_axis, as_flag, own.along_n),
            listed("ActivationArgs", self.any_activation, _activation, own.activation),
        ):
            computes = own.alpha_vector or own.scale_ab or own.scale_cd or activation != "none"
            compute = own.compute if computes else ""
            yield replace(own, compute=compute, bias=bias, along_n=along_n, activation=activation)


def read_offer(given: Mapping[str, Any], compute: str, batched: bool) -> Offer:
    """From a ProblemType's keys."""

    def read(key: str, reader: Any, default: object = 0) -> Any:
        with at(key):
            return reader(given.get(key, default))

    axes = bias, alpha_vector = read("UseBias", _axes), read("UseScaleAlphaVec", _axes)
    bias_types = read("BiasDataTypeList", lambda types: list(map(element_named, as_list(types))), [])
    strides = read("SetConstStrideBias", lambda pairs: [as_wholes(x, 2) for x in as_list(pairs)], [])
    if (stride := dict(strides).get(2, 0) if bias and batched else 0) < -1:
        raise InputError(f"SetConstStrideBias: the bias cannot have a stride of {stride}")
    activation = str(given.get("ActivationType", "all")).lower() if read("Activation", as_flag) else "none"
    fusion = Fusion(
        compute,
        bias=[*bias_types, compute][0] if bias else None,
        bias_batch_stride=stride,
        alpha_vector=bool(alpha_vector),
        along_n=_ALONG_N in axes,
        scale_ab=read("UseScaleAB", _scale_ab, ""),
        scale_cd=read("UseScaleCD", as_flag),
        activation="none" if activation in _ANY else activation,
    )
    return Offer(fusion, _ALONG_EITHER in axes, activation in _ANY)


def _axes(value: object) -> int:
    if (axes := as_whole(value)) not in range(4):
        raise InputError(f"expected 0, 1 (along M), 2 (along N) or 3 (either), found {axes}")
    return axes


def _scale_ab(value: object) -> str:
    """Older files give a flag."""
    if not isinstance(value, str):
        return "Scalar" if as_flag(value) else ""
    if (kind := value.capitalize()) not in ("", "Scalar", "Vector"):
        raise InputError(f"unknown value {shown(value)}{hint(value, ('Scalar', 'Vector'))}")
    return kind


def _activation(entry: object) -> str:
    settings = dict(as_entries(entry))
    if "Enum" not in settings:
        raise InputError(f"expected entries such as [Enum: relu], found {shown(entry)}")
    return str(settings["Enum"]).lower()
