"""One set of data for a case, with its reference, and the check of a call against it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from tilewright.kernel.calling import Array
from tilewright.problem.case import AnyData, Case, Cycle
from tilewright.problem.signature import Role, Signature
from tilewright.reference.expectation import unmet
from tilewright.reference.expected import (
    Expected,
    ExpectedBits,
    ExpectedFloats,
    Verdict,
    values_and_magnitude,
)
from tilewright.reference.factors import FACTORS, SharedFactors, may_share_factors
from tilewright.reference.fills import any_bits, filled
from tilewright.reference.flushing import flushing_explains
from tilewright.reference.operators import Inputs, depth, integer_product, output_layout, triangle
from tilewright.reference.storage import INPUT_POISON, OUTPUT_POISON, Storage, distinct_shape
from tilewright.reference.toolkit import Toolkit

# A winner serves every alpha and beta, and a case's own 1 or 0 would hide a fault in applying them.
_REVEALING_ALPHA, _REVEALING_BETA = -0.75, 1.25


@dataclass(frozen=True, slots=True)
class Scalars:
    """The run-time values of a call."""

    alpha: complex = 1.0
    beta: complex = 1.0
    diagonal: int = 0


def scalars_of(case: Case) -> Scalars:
    if case.signature.op == "Gemm":
        return Scalars(float(case.alpha), float(case.beta))
    return Scalars(diagonal=int(case.diagonal))


class Sample:
    """Random data of both signs, or else the case's own."""

    def __init__(
        self, toolkit: Toolkit, case: Case, *, random: bool, factors: SharedFactors | None = None
    ) -> None:
        self._toolkit, self._case, self._signature = toolkit, case, case.signature
        with np.errstate(all="ignore"):
            given = factors.stored if factors else {}
            self._inputs = {
                r: given.get(r) or _input(toolkit, case, r, random) for r in case.signature.inputs
            }
            self.inputs: Mapping[Role, Array] = {role: stored.array for role, stored in self._inputs.items()}
            every = _revealing_scalars(case) if random else [scalars_of(case)]
            self._expected = {
                x: expected_of(toolkit, case.signature, self.inputs, x, random, factors) for x in every
            }
        self._out = Storage(toolkit, output_layout(case.signature), OUTPUT_POISON)
        self.out = self._out.array

    def check(self, run: Callable[[Scalars], object]) -> Verdict:
        """`run` computes `out` from `inputs`."""
        verdict = Verdict()
        for scalars, expected in self._expected.items():
            self._out.poison()
            run(scalars)
            verdict = self._judge(expected, self.out, lenient=False)
            if verdict.fault and self._signature.op == "Trilu":
                return replace(verdict, fault=f"with k={scalars.diagonal}, {verdict.fault}")
        return verdict

    def unmet_expectation(self) -> str | None:
        """After a check on the case's own data has passed: how `out` differs from what the file expects."""
        toolkit, signature, expectation = self._toolkit, self._signature, self._case.expectation
        ((scalars, reference),) = self._expected.items()
        layout = output_layout(signature)
        if expectation is None or (expectation.values is None and isinstance(reference, ExpectedBits)):
            return None
        with np.errstate(all="ignore"):
            if expectation.values is None:
                values, _ = values_and_magnitude(toolkit, signature, self.inputs, scalars.alpha, scalars.beta)
                words = toolkit.words(toolkit.cast(values, layout.dtype.name), layout.dtype)
            else:
                words = filled(toolkit, expectation.values, layout.dtype, prod(layout.shape), "expected")
            noun = "result" if signature.op == "Trilu" else "product"
            return unmet(toolkit, expectation, layout, self.out, words, reference, noun)

    def flushing_explains_fault(self) -> bool:
        """After a check on the case's own data has failed."""
        toolkit, signature = self._toolkit, self._signature
        (scalars,) = self._expected
        is_float = signature.op != "Trilu" and output_layout(signature).dtype.is_float
        if not is_float or toolkit.fetch([self._out.trespassed()])[0]:
            return False
        with np.errstate(all="ignore"):
            # A wrong kernel may have written to its inputs.
            inputs = {role: _input(toolkit, self._case, role, random=False).array for role in self.inputs}
            return flushing_explains(toolkit, signature, inputs, scalars.alpha, scalars.beta, self.out)

    def check_peer(self, run: Callable[[], Array]) -> Verdict:
        """For the case's own data. `run` returns its result, which need not be `out`."""
        (expected,) = self._expected.values()
        self._out.poison()
        result = run()
        if not hasattr(result, "shape"):
            return Verdict(f"the result is a {type(result).__name__}, not an array")
        if (result.dtype, result.shape) != (self.out.dtype, self.out.shape):
            return Verdict(f"the result is {result.dtype} {list(result.shape)}, which the operator's is not")
        return self._judge(expected, result, lenient=True)

    def copies(self, count: int) -> list[tuple[dict[Role, Array], Array]]:
        """Further inputs and outputs, in the same layouts and with the same data."""
        inputs = {role: stored.copies(count) for role, stored in self._inputs.items()}
        outs = self._out.copies(count)
        return [({role: arrays[i] for role, arrays in inputs.items()}, out) for i, out in enumerate(outs)]

    def _judge(self, expected: Expected, result: Array, lenient: bool) -> Verdict:
        with np.errstate(all="ignore"):
            trespassed, *measures = self._toolkit.fetch([self._out.trespassed(), *expected.measure(result)])
            if trespassed:
                return Verdict("memory outside the output was written")
            return expected.judge(result, measures, lenient)


def shared_factors(toolkit: Toolkit, case: Case) -> SharedFactors | None:
    if not may_share_factors(case):
        return None
    with np.errstate(all="ignore"):
        return SharedFactors(toolkit, case, {role: _input(toolkit, case, role, False) for role in FACTORS})


def _input(toolkit: Toolkit, case: Case, role: Role, random: bool) -> Storage:
    layout = case.signature.inputs[role]
    dtype, count = layout.dtype, prod(distinct_shape(layout))
    storage = Storage(toolkit, layout, INPUT_POISON)
    if role == "offsets" and (random or role not in case.fills):
        storage.write(filled(toolkit, _group_ends(case.lowered.m, count, hard=random), dtype, count, role))
    elif not random:
        storage.write(filled(toolkit, case.fills.get(role, AnyData()), dtype, count, role))
    elif case.signature.op == "Trilu":
        storage.write(any_bits(toolkit, dtype, count, "random"))
    else:
        storage.write(filled(toolkit, AnyData(), dtype, count, f"random {role}"))
    return storage


def _group_ends(rows: int, groups: int, hard: bool) -> Cycle:
    """Each row picks a group. Hard ones are very uneven, some are empty, and they leave rows over."""
    random = np.random.default_rng(0)
    shares = random.dirichlet([0.3] * groups) if hard else np.full(groups, 1 / groups)
    return Cycle(tuple(random.multinomial(rows - hard * (rows // 16), shares).cumsum().tolist()))


def _revealing_scalars(case: Case) -> list[Scalars]:
    signature, own = case.signature, scalars_of(case)
    if signature.op == "Gemm" and signature.a.dtype.is_complex:
        return [Scalars(_REVEALING_ALPHA + 0.5j, _REVEALING_BETA - 1j)]
    if signature.op == "Gemm":
        whole = 4 if signature.is_integer else 1
        alpha = _REVEALING_ALPHA * whole
        if signature.a.dtype.is_integer and not signature.is_integer:
            # Sums of bytes are so large that an activation or an int8 result would keep only their signs.
            alpha /= 2 ** (8 + depth(signature).bit_length() // 2)
        return [Scalars(alpha, _REVEALING_BETA * whole)]
    if signature.op == "Trilu" and not _cuts(signature, own.diagonal):
        rows, columns = signature.a.shape[-2:]
        middle = (columns - rows) // 2 + 1 if signature.upper else (columns - rows - 1) // 2
        return [own, Scalars(diagonal=middle)]
    return [own]


def _cuts(signature: Signature, diagonal: int) -> bool:
    """Whether Trilu keeps some elements and masks others."""
    rows, columns = signature.a.shape[-2:]
    return 1 - rows < diagonal + (not signature.upper) < columns


def expected_of(
    toolkit: Toolkit,
    signature: Signature,
    inputs: Inputs,
    scalars: Scalars,
    random: bool,
    factors: SharedFactors | None = None,
) -> Expected:
    if signature.op == "Trilu":
        return ExpectedBits(toolkit, signature, triangle(toolkit, signature, inputs, scalars.diagonal))
    if signature.is_integer:
        result = integer_product(toolkit, signature, inputs, int(scalars.alpha.real), int(scalars.beta.real))
        return ExpectedBits(toolkit, signature, result)
    products = factors.products() if factors else None
    return ExpectedFloats(toolkit, signature, inputs, scalars.alpha, scalars.beta, random, products)
