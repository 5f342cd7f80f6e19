"""A case as a call of the public functions."""

from collections.abc import Mapping
from functools import partial

from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.dispatch.launcher import Options
from tilewright.kernel.calling import Array
from tilewright.kernel.measuring import Call
from tilewright.problem.signature import ARGUMENTS, Role, Signature
from tilewright.reference.sample import Scalars


def with_packed_b(
    dispatcher: Dispatcher, signature: Signature, inputs: Mapping[Role, Array]
) -> Mapping[Role, Array]:
    """The inputs as a call takes them: B is packed if the signature says so."""
    if not signature.packed:
        return inputs
    return {**inputs, "b": dispatcher.pack(inputs["b"], trans_b=signature.trans_b)}


def bind(
    dispatcher: Dispatcher, signature: Signature, inputs: Mapping[Role, Array], out: Array, scalars: Scalars
) -> Call:
    """Everything is looked up beforehand, since on `cpu` the closure's own time is measured too."""
    if signature.extended:
        options = Options(**{name: getattr(signature, name, None) for name in Options._fields})  # type: ignore[arg-type]
        return partial(dispatcher.extended, options, {**inputs, "out": out}, scalars.alpha, scalars.beta)
    if signature.op == "Trilu":
        return partial(dispatcher.trilu, inputs["a"], scalars.diagonal, upper=signature.upper, out=out)
    named = {ARGUMENTS[role].spoken: array for role, array in inputs.items()} | {"out": out}
    if signature.op == "MatMulInteger":
        return partial(dispatcher.matmul_integer, **named)
    if signature.op == "MatMul":
        return partial(dispatcher.matmul, **named, precision=signature.precision)
    named |= {name: getattr(signature, name) for name in ("trans_a", "trans_b", "precision")}
    return partial(dispatcher.gemm, **named, alpha=scalars.alpha, beta=scalars.beta)
