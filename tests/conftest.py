"""Keeps every test away from the user's library and caches, and picks Triton's mode before it is imported."""

import os
import shutil
import tempfile
import uuid
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def torch_sees_a_gpu():
    try:
        if metadata.version("torch").endswith("+cpu"):  # Spares the seconds that importing torch takes.
            return False
    except metadata.PackageNotFoundError:
        return False
    import torch

    return torch.cuda.is_available()


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="Also run the slow tests.")
    parser.addoption(
        "--public-launch", action="store_true", help="Launch as on a Triton that was not tested."
    )


def pytest_collection_modifyitems(config, items):
    for item in () if config.getoption("thorough") else items:
        if item.get_closest_marker("thorough") or item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.skip(reason="runs with --thorough"))


def pytest_collection_finish(session):
    if os.environ.get("TRITON_INTERPRET") == "1" and find_spec("triton"):
        from quick_interpreter import hasten

        hasten()


def pytest_configure(config):
    if config.getoption("public_launch"):
        from tilewright.backends.cuda.runtime import triton_versions

        triton_versions.TESTED_TRITONS = ()
    if hasattr(config, "workerinput"):
        return  # An xdist worker inherits the environment, so all share one cache of compiled kernels.
    folder = Path(tempfile.mkdtemp(prefix="tilewright-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    os.environ["TILEWRIGHT_LIBRARY"] = str(folder / "library.sqlite")
    os.environ["TILEWRIGHT_CACHE"] = str(folder / "cache")
    os.environ.setdefault("TRITON_CACHE_DIR", str(folder / "triton"))
    os.environ.setdefault("MESA_SHADER_CACHE_DIR", str(folder / "mesa"))
    os.environ.setdefault("GALLIVM_PERF", "nopt")  # Halves the time that lavapipe takes to compile.
    os.environ.setdefault("TILEWRIGHT_WEBGPU", "wgpu")  # The tests of Dawn ask for it.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = (
        "0"  # Keeps Ray on loopback, if set before it is imported.
    )
    if not torch_sees_a_gpu():
        os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def _own_library(monkeypatch):
    """No test sees the winners that another stored."""
    path = Path(os.environ["TILEWRIGHT_LIBRARY"]).with_name(f"{uuid.uuid4().hex}.sqlite")
    monkeypatch.setenv("TILEWRIGHT_LIBRARY", str(path))


@pytest.fixture(autouse=True)
def _no_terminal_width(monkeypatch):
    """Tables would wrap to it, and an xdist worker inherits one from readline."""
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference inputs beside the checkout."""
    if not (SHARED / "inputs").is_dir():
        pytest.skip("the reference inputs are not beside this checkout")
    return SHARED
