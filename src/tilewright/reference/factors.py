"""One A and B for both samples of a case, so that the reference multiplies them once."""

from collections.abc import Mapping

from tilewright.kernel.calling import Array
from tilewright.problem.case import AnyData, Case
from tilewright.problem.signature import ADDENDS, Role
from tilewright.reference.operators import float_product, magnitude_product
from tilewright.reference.storage import Storage
from tilewright.reference.toolkit import Toolkit

FACTORS: tuple[Role, ...] = ("a", "b")
_LEAST_FLOPS = 1e6  # A smaller product has so few values that a second draw could show more.


def may_share_factors(case: Case) -> bool:
    """Whether the case's own are just another draw of random floats, and all that its sums depend on."""
    signature = case.signature
    return (
        signature.a.dtype.is_float
        and signature.inputs.keys() - ADDENDS == set(FACTORS)
        and all(isinstance(case.fills.get(role, AnyData()), AnyData) for role in FACTORS)
        and case.problem.flops >= _LEAST_FLOPS
    )


class SharedFactors:
    def __init__(self, toolkit: Toolkit, case: Case, stored: Mapping[Role, Storage]) -> None:
        self.stored, self._toolkit, self._case = stored, toolkit, case
        self._spare: tuple[Array, Array] | None = None

    def products(self) -> tuple[Array, Array]:
        """A·B and |A|·|B|, which the caller may overwrite."""
        spare, self._spare = self._spare, None
        if spare is not None:
            return spare
        toolkit, signature = self._toolkit, self._case.signature
        inputs = {role: stored.array for role, stored in self.stored.items()}
        sums = float_product(toolkit, signature, inputs)
        sizes = magnitude_product(toolkit, signature, inputs, abs(self._case.alpha))
        self._spare = sums, sizes
        return toolkit.xp.asarray(sums, copy=True), toolkit.xp.asarray(sizes, copy=True)
