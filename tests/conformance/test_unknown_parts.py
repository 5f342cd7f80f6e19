"""What a back end has no rule for is refused, and never computed as something else."""

from dataclasses import dataclass, replace

import pytest

from tilewright import InputError, UnsupportedError
from tilewright.formats.shorthand import gemm
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.epilogue import Activated, Sums
from tilewright.problem.problem import Operand

pytestmark = pytest.mark.in_process

CASE = gemm("f32", 20, 32, 48)


@dataclass(frozen=True, slots=True)
class Squared:
    x: object


@pytest.mark.parametrize("tree", [Activated("mish", Sums()), Squared(Sums())], ids=str)
def test_an_unknown_node_is_an_error_in_every_family(target, tree):
    problem = replace(CASE.problem, epilogue=tree)
    for candidate in target.candidates(CASE.problem):
        with pytest.raises(UnsupportedError, match="has no rule for"):
            target.backend.source(problem, candidate, target.device)


def test_no_family_ignores_a_scale(target):
    scaled = replace(CASE.problem.b, scale=Operand(FLOAT32, (), 0, 1))
    assert not list(target.backend.ranked(replace(CASE.problem, b=scaled), target.device))


def test_a_call_cannot_name_an_unknown_activation(target):
    with pytest.raises(InputError, match="unknown activation 'mish'; the activations are relu, "):
        _ = replace(CASE, signature=replace(CASE.signature, extended=True, activation="mish")).problem
