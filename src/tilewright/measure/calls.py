"""A case as a call of the public functions."""

from collections.abc import Mapping
from functools import partial

from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.kernel.calling import Array
from tilewright.measure.rig import Call
from tilewright.problem.signature import Role, Signature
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
    a, b, c, a_zero, b_zero = (inputs.get(role) for role in ("a", "b", "bias", "a_zero", "b_zero"))
    alpha, beta, k = scalars.alpha, scalars.beta, scalars.diagonal
    trans_a, trans_b, precision, upper = (
        signature.trans_a,
        signature.trans_b,
        signature.precision,
        signature.upper,
    )
    match signature.op:
        case "Gemm" if signature.extended:
            options = {"trans_a": trans_a, "trans_b": trans_b, "activation": signature.activation}
            scaled = partial(dispatcher.fused, a, b, c, alpha=alpha, beta=beta, precision=precision, out=out)
            return partial(scaled, **options)
        case "Gemm":
            return lambda: dispatcher.gemm(
                a,
                b,
                c,
                alpha=alpha,
                beta=beta,
                trans_a=trans_a,
                trans_b=trans_b,
                precision=precision,
                out=out,
            )
        case "MatMul":
            return lambda: dispatcher.matmul(a, b, precision=precision, out=out)
        case "MatMulInteger":
            return lambda: dispatcher.matmul_integer(a, b, a_zero, b_zero, out=out)
        case "Trilu":
            return lambda: dispatcher.trilu(a, k, upper=upper, out=out)
