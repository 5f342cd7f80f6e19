"""What a case of test.json says about its result."""

from collections.abc import Mapping

from tilewright.formats.bench_tensors import Note, Tensor, read_data
from tilewright.formats.fields import Fields, as_finite, as_flag
from tilewright.problem.case import Expectation
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Layout


def read_expectation(
    case: Fields, output: Fields, result: Layout, inputs: Mapping[str, Tensor], note: Note
) -> Expectation | None:
    """None where the file expects nothing, or expects it of data that is not the data used here."""
    absolute, relative = (
        output.get(key, _as_tolerance, case.get(key, _as_tolerance, None))
        for key in ("tolerance", "relTolerance")
    )
    for fields in (case, output):
        fields.get("allowNaN", as_flag, False)  # A NaN is right wherever one is expected, and nowhere else.
    tolerances = None if absolute is None and relative is None else (absolute or 0.0, relative or 0.0)
    drawn = [f"inputs.{key}" for key, tensor in inputs.items() if not tensor.spelled_out]
    if not output.has("data"):
        return Expectation(None, tolerances) if tolerances and not drawn else None
    expected = read_data(output.child("data"), result, lambda *_: None)
    if not expected.spelled_out:
        drawn.append(output.path)
    if drawn and 0 not in result.shape:
        note(f"the expected values are not compared, since the data of {drawn[0]} cannot be reproduced", "")
    return None if drawn else Expectation(expected.fill, tolerances)


def _as_tolerance(value: object) -> float:
    if (tolerance := as_finite(value)) < 0:
        raise InputError(f"a tolerance cannot be negative, but it is {tolerance}")
    return float(tolerance)
