"""Real adapters. Tests that need one skip without it."""

import pytest

from tilewright import UnsupportedError
from tilewright.backends import find_device
from tilewright.backends.webgpu.runtime.capabilities import matrix_shape


def _device_on(engine, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_WEBGPU", engine)
    try:
        return find_device("webgpu")
    except UnsupportedError as error:
        pytest.skip(str(error))


@pytest.fixture
def device(monkeypatch):
    return _device_on("wgpu", monkeypatch)


@pytest.fixture
def dawn(monkeypatch):
    device = _device_on("dawn", monkeypatch)
    if matrix_shape(device, integer=False) is None or matrix_shape(device, integer=True) is None:
        pytest.skip("the adapter has no subgroup matrices")
    return device
