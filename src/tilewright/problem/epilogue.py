"""What becomes of a product's sums, as an expression tree. The reference and each back end visit it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from tilewright.problem.errors import UnsupportedError

T = TypeVar("T")


class Activation(NamedTuple):
    """How the peers spell it: an operator of ONNX Runtime, and a function of `torch.nn.functional`."""

    onnx: str
    torch: str
    options: Mapping[str, str] = {}  # Of both.
    onnx_options: Mapping[str, object] = {}


ACTIVATIONS = {
    "relu": Activation("Relu", "relu"),
    "gelu": Activation("Gelu", "gelu", {"approximate": "none"}),
    "gelu_tanh": Activation("Gelu", "gelu", {"approximate": "tanh"}),
    "silu": Activation("QuickGelu", "silu", onnx_options={"domain": "com.microsoft", "alpha": 1.0}),
}
# Every activation, with the number of its arguments. No peer is asked for the later ones.
ARITIES = dict.fromkeys(ACTIVATIONS, 0) | {
    **{"abs": 0, "sigmoid": 0, "leaky_relu": 1, "swish": 1, "scaled_gelu": 1},
    **{"scaled_tanh": 2, "clipped_relu": 2, "clamp": 2},
}
# These need no approximation, so float64 and int32 have them too.
PIECEWISE_LINEAR = ("relu", "abs", "leaky_relu", "clipped_relu", "clamp")


@dataclass(frozen=True, slots=True)
class Sums:
    """A·B, in the type that it is accumulated in."""


@dataclass(frozen=True, slots=True)
class Tensor:
    """An argument that is indexed as the result is."""

    role: str


@dataclass(frozen=True, slots=True)
class Scaled:
    """A scalar argument times x. Where that is 0 so is the result, even if x is Inf or NaN."""

    scalar: str
    x: "Expr"


@dataclass(frozen=True, slots=True)
class Add:
    left: "Expr"
    right: "Expr"


@dataclass(frozen=True, slots=True)
class Multiply:
    left: "Expr"
    right: "Expr"


@dataclass(frozen=True, slots=True)
class Floated:
    """Integers as float32, which every other node then computes in."""

    x: "Expr"


@dataclass(frozen=True, slots=True)
class Activated:
    activation: str
    x: "Expr"
    arguments: tuple[float, ...] = ()  # Constants, exact in the type that x has.


Expr = Sums | Tensor | Scaled | Add | Multiply | Floated | Activated


def nodes(tree: Expr) -> Iterator[Expr]:
    """Each after its operands."""
    for child in (getattr(tree, name) for name in tree.__slots__):
        if not isinstance(child, str | tuple):
            yield from nodes(child)
    yield tree


def scalars_in(tree: Expr) -> list[str]:
    return [node.scalar for node in nodes(tree) if isinstance(node, Scaled)]


def activations_in(tree: Expr) -> list[str]:
    return [node.activation for node in nodes(tree) if isinstance(node, Activated)]


def activation_of(tree: Expr) -> Activated | None:
    return next((node for node in nodes(tree) if isinstance(node, Activated)), None)


def is_floated(tree: Expr) -> bool:
    return any(isinstance(node, Floated) for node in nodes(tree))


class Visitor(ABC, Generic[T]):
    activations: Mapping[str, Any]  # What `activated` is given for each one that it knows.

    def visit(self, node: Expr) -> T:
        match node:
            case Sums():
                return self.sums()
            case Tensor(role):
                return self.tensor(role)
            case Scaled(scalar, x):
                return self.scaled(scalar, self.visit(x))
            case Add(left, right):
                return self.add(self.visit(left), self.visit(right))
            case Multiply(left, right):
                return self.multiply(self.visit(left), self.visit(right))
            case Floated(x):
                return self.floated(self.visit(x))
            case Activated(name, x, arguments) if name in self.activations:
                return self.activated(self.activations[name], self.visit(x), *arguments)
        raise UnsupportedError(f"{type(self).__name__} has no rule for {node}")

    @abstractmethod
    def sums(self) -> T: ...

    @abstractmethod
    def tensor(self, role: str) -> T: ...

    @abstractmethod
    def scaled(self, scalar: str, x: T) -> T: ...

    @abstractmethod
    def add(self, left: T, right: T) -> T: ...

    @abstractmethod
    def multiply(self, left: T, right: T) -> T: ...

    @abstractmethod
    def floated(self, x: T) -> T: ...

    @abstractmethod
    def activated(self, activation: Any, x: T, *arguments: float) -> T: ...
