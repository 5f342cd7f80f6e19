"""Every test here runs on every back end. `-k cpu` or `-k cuda` selects one."""

from functools import cache

import pytest
from conformance.target import Target

from tilewright import UnsupportedError
from tilewright.backends import BACKEND_NAMES


def pytest_configure(config):
    config.addinivalue_line("markers", "large: too slow for an emulated device")


@pytest.fixture(params=sorted(BACKEND_NAMES))
def target(request):
    try:
        target = _target(request.param)
    except UnsupportedError as error:
        pytest.skip(str(error))
    if target.device.emulated and request.node.get_closest_marker("large"):
        pytest.skip("too slow for an emulated device")
    return target


_target = cache(Target)
