"""Every test here runs on every back end. `-k cpu`, `-k cuda` or `-k webgpu` selects one."""

from functools import cache

import pytest
from conformance.target import Target

from tilewright import UnsupportedError
from tilewright.backends import BACKEND_NAMES


@pytest.fixture(params=sorted(BACKEND_NAMES))
def target(request):
    try:
        target = _target(request.param)
    except UnsupportedError as error:
        pytest.skip(str(error))
    if (target.device.emulated or target.device.software) and request.node.get_closest_marker("large"):
        pytest.skip("too slow for an emulated or software device")
    return target


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A back end may refuse a type that its language lacks, by name."""
    try:
        return (yield)
    except UnsupportedError as error:
        target = item.funcargs.get("target")
        if target is None or not any(f"has no {dtype};" in str(error) for dtype in target.lacks):
            raise
        pytest.skip(str(error))


_target = cache(Target)
