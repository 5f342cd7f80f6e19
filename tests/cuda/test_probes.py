import numpy as np
import pytest

from tilewright.backends import find_device
from tilewright.problem.dtypes import FLOAT32, FLOAT64, INT8

pytest.importorskip("triton")
torch = pytest.importorskip("torch")

from tilewright.backends.cuda.measure.probes import chains  # noqa: E402


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64, INT8])
def test_a_probe_does_all_the_products_that_it_is_credited_with(dtype):
    device, steps = find_device("cuda"), 3
    place = "cpu" if device.emulated else "cuda"
    for chain in chains(device, dtype, "tf32"):
        side, depth = chain.tile
        a, b = factors = np.random.default_rng(0).integers(-4, 5, (2, side, depth))
        given = torch.tensor(factors, dtype=getattr(torch, chain.dtype.name), device=place)
        summed = {FLOAT64: torch.float64, INT8: torch.int32}.get(dtype, torch.float32)
        sums, kernel = torch.zeros(side, side, dtype=summed, device=place), chain.kernel(1, steps)
        run = kernel.interpret if device.emulated else kernel.load(device.architecture, device.index)
        run({"factors": given.data_ptr(), "sums": sums.data_ptr()})
        np.testing.assert_array_equal(sums.cpu(), steps * a @ b.T)
