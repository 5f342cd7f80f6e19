"""A case as a call of the public functions."""

from collections.abc import Mapping
from functools import partial

from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.dispatch.launcher import Options
from tilewright.kernel.calling import Array
from tilewright.kernel.measuring import Call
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
    """On `cpu` the closure's own time is measured too, and a `partial` with keywords is slow."""
    alpha, beta, k = scalars.alpha, scalars.beta, scalars.diagonal
    options = Options(**{name: getattr(signature, name, None) for name in Options._fields})  # type: ignore[arg-type]
    if signature.extended or signature.conjugate_a or signature.conjugate_b or signature.b_scale:
        return partial(dispatcher.extended, options, {**inputs, "out": out}, alpha, beta)
    a, b, c, a_zero, b_zero = map(inputs.get, ("a", "b", "bias", "a_zero", "b_zero"))
    _, _, trans_a, trans_b, upper, precision, *_ = options
    invariant = precision == "invariant"
    precision = "full" if invariant else precision
    return {
        "Gemm": lambda: dispatcher.gemm(
            a,
            b,
            c,
            alpha=alpha,
            beta=beta,
            trans_a=trans_a,
            trans_b=trans_b,
            precision=precision,
            out=out,
            batch_invariant=invariant,
        ),
        "MatMul": lambda: dispatcher.matmul(a, b, precision=precision, out=out, batch_invariant=invariant),
        "MatMulInteger": lambda: dispatcher.matmul_integer(a, b, a_zero, b_zero, out=out),
        "Trilu": lambda: dispatcher.trilu(a, k, upper=upper, out=out),
    }[signature.op]
