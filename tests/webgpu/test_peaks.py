import pytest

from tilewright.backends.webgpu.backend import BACKEND
from tilewright.problem.dtypes import FLOAT32, INT8


@pytest.mark.parametrize(("engine", "ways"), [("device", {1, 2}), ("dawn", {2})])
def test_every_probe_runs(request, engine, ways):
    device = request.getfixturevalue(engine)
    probes, timer = BACKEND.probes(), BACKEND.timer(device)
    kinds = [list(probes.arithmetic(device, dtype, "full")) for dtype in (FLOAT32, INT8)]
    assert {len(kind) for kind in kinds} <= ways
    for call, _ in [*kinds[0], *kinds[1], *probes.memory(device, 1 << 20)]:
        assert timer.time_trial([call], 0.0).median_us > 0
