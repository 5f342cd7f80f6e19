"""Every test here runs on every back end and, with `--thorough`, through each one's export.

`-k cpu`, `-k cuda` or `-k webgpu` selects one back end, and `-k exported` the exports.
"""

from contextlib import ExitStack

import pytest
from conformance.exported_target import ExportedTarget
from conformance.target import Target

from tilewright import UnsupportedError
from tilewright.backends import BACKEND_NAMES

EXPORTED = [pytest.param(f"exported-{name}", marks=pytest.mark.thorough) for name in sorted(BACKEND_NAMES)]


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    """Makes each target once. A browser stays open no longer than the module's tests."""
    with ExitStack() as resources:
        made = {}

        def named(name):
            if name not in made:
                backend = name.removeprefix("exported-")
                folder = tmp_path_factory.mktemp(name)
                made[name] = Target(name) if backend == name else ExportedTarget(backend, folder, resources)
            return made[name]

        yield named


@pytest.fixture(params=[*sorted(BACKEND_NAMES), *EXPORTED])
def target(request, targets):
    if request.param.startswith("exported") and request.node.get_closest_marker("in_process"):
        pytest.skip("an export has no such call")
    try:
        target = targets(request.param)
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
