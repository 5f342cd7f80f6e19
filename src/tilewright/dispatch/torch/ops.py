"""The operators under `torch.ops.tilewright`, with all that PyTorch asks of an operator.

Those that start with an underscore are not public. They carry what only the Python functions can be given.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from tilewright.dispatch.launcher import LAUNCHER
from tilewright.dispatch.tensors import has_own_operators
from tilewright.dispatch.torch.batching import batched_product, batched_trilu
from tilewright.dispatch.torch.derivatives import ProductDerivatives, TriluDerivatives, differentiated
from tilewright.dispatch.torch.products import TensorProduct, unpack
from tilewright.dispatch.torch.quantised import PARAMETERS, QuantisedProduct

LIBRARY = torch.library.Library("tilewright", "FRAGMENT")
_AUTOCAST_KEYS = {"cpu": torch._C.DispatchKey.AutocastCPU, "cuda": torch._C.DispatchKey.AutocastCUDA}
_TENSORS = ("a", "b", "c", "a_zero", "b_zero")


def is_foreign(value: object) -> bool:
    """A subclass such as DTensor knows PyTorch's operators and not ours, so it is given those."""
    is_traced = isinstance(value, FakeTensor | FunctionalTensor)
    return isinstance(value, Tensor) and not is_traced and has_own_operators(value)


def foreign_product(product: TensorProduct) -> Tensor:
    def multiply(a: Tensor, b: Tensor) -> Tensor:
        # A quantised weight may know no other product than `linear`.
        is_linear = plain.trans_b and b.ndim == 2 and plain.out_dtype is None
        return torch.nn.functional.linear(a, plain.b) if is_linear else a @ b

    plain = product.unpacked()
    return plain.composed(plain.alpha, plain.beta, multiply)


def foreign_trilu(x: Tensor, k: Any, upper: bool) -> Tensor:
    return x.triu(int(k)) if upper else x.tril(int(k))


def _define(schema: str, launch: Callable[..., Tensor], fake: Callable[..., Tensor]) -> Any:
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, _disable_dynamo(launch), "CompositeExplicitAutograd")
    torch.library.register_fake(f"tilewright::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.tilewright, name).default


def _below_autograd(op: Any, keys: Any, args: Sequence[Any], options: dict[str, Any]) -> Tensor:
    with torch._C._AutoDispatchBelowAutograd():
        result: Tensor = op.redispatch(keys & torch._C._after_autograd_keyset, *args, **options)
    return result


def _define_product(schema: str, read: Callable[..., TensorProduct], tensors: Sequence[str]) -> Any:
    """`read` takes the op's arguments, of which the first are the named tensors."""
    op = _define(schema, lambda *a, **k: read(*a, **k).launch(), lambda *a, **k: read(*a, **k).fake())

    def with_autograd(keys: Any, *args: Any, **options: Any) -> Tensor:
        product = read(*args, **options)
        if any(map(is_foreign, args)):
            return foreign_product(product)
        if any(map(_has_derivative, product.parts)):
            return product.unpacked().call()
        compute = partial(_below_autograd, op, keys, args, options)
        if product.op == "MatMulInteger":
            return compute()
        return differentiated(ProductDerivatives, compute, product, product.a, product.b, product.c)

    def with_autocast(device_type: str, *args: Any, **options: Any) -> Tensor:
        product = read(*args, **options)
        # A packed B has its type already.
        dtype = getattr(torch, product.packed_type or "", None) or torch.get_autocast_dtype(device_type)
        count = 2 if product.out_dtype else 3  # c has the result's type.
        cast = [x.to(dtype) if _is_castable(x) else x for x in args[:count]] + list(args[count:])
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_AUTOCAST_KEYS[device_type])):
            result: Tensor = op(*cast, **options)
        return result

    def with_vmap(info: Any, axes: Sequence[int | None], *args: Any, **options: Any) -> tuple[Tensor, int]:
        product, named = read(*args, **options), dict(zip(tensors, axes, strict=False))
        if product.parts:
            if any(named[role] is not None for role in ("b", "b_zero", "b_scale")):  # No kernel has a batch.
                return torch.stack([op(*_member(args, axes, i)) for i in range(info.batch_size)]), 0
            del named["b_zero"], named["b_scale"]
        return batched_product(product, named, info.batch_size), 0

    LIBRARY.impl(op, with_autograd, "Autograd", with_keyset=True)
    for device_type, key in _AUTOCAST_KEYS.items():
        LIBRARY.impl(op, partial(with_autocast, device_type), key.name)
    torch.library.register_vmap(op, with_vmap, lib=LIBRARY)
    return op


def _has_derivative(x: Tensor) -> bool:
    return (x.requires_grad and torch.is_grad_enabled()) or forward_ad.unpack_dual(x).tangent is not None


def _member(args: Sequence[Any], axes: Sequence[Any], index: int) -> list[Any]:
    return [x.select(axis, index) if isinstance(axis, int) else x for x, axis in zip(args, axes, strict=True)]


def _is_castable(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.itemsize in (2, 4)


def _define_trilu(schema: str) -> Any:
    """Its arguments are the input, and a diagonal that may be a tensor."""

    def launch(x: Tensor, k: Any = 0, *, upper: bool = True, backend: str | None = None) -> Any:
        return LAUNCHER.run(("Trilu", backend, False, False, upper), {"a": x, "out": None}, {"diagonal": k})

    def again(k: Any, options: dict[str, Any]) -> tuple[Callable[..., Tensor], Tensor | None]:
        if isinstance(k, Tensor):
            return partial(op, **options), k
        return lambda x, _: op(x, k, **options), None

    def with_autograd(keys: Any, x: Tensor, k: Any = 0, **options: Any) -> Tensor:
        if is_foreign(x):
            return foreign_trilu(x, k, options.get("upper", True))
        trilu, held = again(k, options)
        return differentiated(
            TriluDerivatives, partial(_below_autograd, op, keys, (x, k), options), trilu, x, held
        )

    def with_vmap(
        info: Any, axes: Sequence[int | None], x: Tensor, k: Any = 0, **options: Any
    ) -> tuple[Tensor, int]:
        trilu, held = again(k, options)
        return batched_trilu(trilu, x, held, *(*axes, None)[:2]), 0

    op = _define(schema, launch, lambda x, *_, **__: x.new_empty(x.shape))
    LIBRARY.impl(op, with_autograd, "Autograd", with_keyset=True)
    torch.library.register_vmap(op, with_vmap, lib=LIBRARY)
    return op


gemm = _define_product(
    "gemm(Tensor a, Tensor b, Tensor? c=None, *, float alpha=1., float beta=1., bool trans_a=False,"
    ' bool trans_b=False, str precision="full", ScalarType? out_dtype=None) -> Tensor',
    TensorProduct,
    ("a", "b", "c"),
)
matmul = _define_product(
    'matmul(Tensor a, Tensor b, *, str precision="full", ScalarType? out_dtype=None) -> Tensor',
    partial(TensorProduct, op="MatMul"),
    ("a", "b"),
)
matmul_integer = _define_product(
    "matmul_integer(Tensor a, Tensor b, Tensor? a_zero_point=None, Tensor? b_zero_point=None) -> Tensor",
    lambda a, b, *zero_points: TensorProduct(a, b, None, *zero_points, op="MatMulInteger"),  # type: ignore[misc]
    ("a", "b", "a_zero", "b_zero"),
)
trilu = _define_trilu("trilu(Tensor x, SymInt k=0, *, bool upper=True) -> Tensor")

_define_product(
    "_product(Tensor a, Tensor b, Tensor? c, Tensor? a_zero, Tensor? b_zero, str op, bool extended,"
    " float alpha, float beta, bool trans_a, bool trans_b, str precision, str? backend, int[]? packed_shape,"
    " str? packed_type, int packed_index, ScalarType? out_dtype=None) -> Tensor",
    TensorProduct,
    _TENSORS,
)
_define_product(
    f"_quantised({', '.join(f'{kind} {name}' for name, kind in PARAMETERS.items())}) -> Tensor",
    QuantisedProduct.of,
    list(PARAMETERS)[:5],
)
_define_trilu("_trilu(Tensor x, Tensor k, *, bool upper, str? backend) -> Tensor")
_define(
    "_unpack(Tensor contents, str backend, int[] shape, str type_name, int index) -> Tensor",
    unpack,
    lambda contents, backend, shape, type_name, index: contents.new_empty(
        shape, dtype=getattr(torch, type_name)
    ),
)
