"""Whole runs, the clocks, and what happens without a package, an adapter or a device."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from conformance.target import data, near_product
from conformance.test_edge_shapes import gemm, trilu
from webgpu.kernels import BACKEND, DESCRIBED, named

import tilewright as tw
from tilewright import backends
from tilewright.backends.webgpu.codegen.probe import PROBE
from tilewright.backends.webgpu.codegen.trilu import Sweep
from tilewright.backends.webgpu.measure import timer as webgpu_rig
from tilewright.backends.webgpu.measure.gpu_clock import GpuClock
from tilewright.backends.webgpu.runtime.gpu import Gpu, gpu_of
from tilewright.backends.webgpu.runtime.pipelines import Pipelines
from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.measure.workbench import DeviceLost, Workbench
from tilewright.problem.case import Case


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


def tensor(*shape):
    return {"dtype": "float32", "shape": shape}


@pytest.mark.slow
def test_tune_measures_the_files_space_and_obeys_a_pin(device, tmp_path):
    product = {"op": "Gemm", "inputs": {"a": tensor(16, 24), "b": tensor(24, 16)}}
    cases = [
        {"name": "swept", **product, "tunableSpace": {"TILE": [2, 4, 8]}},
        {"name": "pinned", **product, "tunables": {"TILE": 3}},
        {"name": "mask", "op": "Trilu", "inputs": {"input": tensor(9, 9)}, "tunables": {"WORKGROUP_SIZE": 8}},
    ]
    path = tmp_path / "suite.json"
    path.write_text(json.dumps({"cases": cases}))
    result = tw.tune(path, backend="webgpu", trials=1)
    swept, pinned, mask = result.cases
    assert [case.status for case in result.cases] == ["ok"] * 3
    assert result.notices == ()
    assert swept.trials >= 4
    assert swept.space_kernel == "square"
    assert swept.time_us <= min(swept.space_us, swept.upstream_default_us)
    assert (pinned.kernel, pinned.config) == ("square", {"tile": 3})
    assert mask.config["threads"] == 8

    assert [case.trials for case in tw.tune(path, backend="webgpu", trials=1).cases] == [0, 0, 0]
    assert tw.bench(path, backend="webgpu", case="pinned").cases[0].config == {"tile": 3}


def test_a_run_within_browser_limits_says_so(device):
    result = tw.tune(gemm="8x8x8", limits="browser", trials=1)
    assert (result.device.backend, result.device.features) == ("webgpu", ("browser-limits",))
    assert result.cases[0].status == "ok"


@pytest.mark.parametrize("has_timestamps", [True, False])
def test_the_hosts_clock_is_labelled(device, monkeypatch, has_timestamps):
    if has_timestamps and not gpu_of(device).has_timestamps:
        pytest.skip("the adapter has no timestamps")
    monkeypatch.setattr(Gpu, "has_timestamps", has_timestamps)
    comparison = Workbench(Case("mask", trilu("int8", 64, 64)), device).compare(
        [named("trilu_flat", Sweep(64, 1))]
    )
    assert comparison.trials[0].timing.median_us > 0
    assert (comparison.clock_caveat is None) == has_timestamps


@pytest.mark.parametrize("has_timestamps", [True, False])
@pytest.mark.parametrize("engine", ["device", "dawn"])
def test_the_clock_of_hardware_is_probed_before_each_sample(request, monkeypatch, engine, has_timestamps):
    device = request.getfixturevalue(engine)
    gpu, probes = gpu_of(device), []
    monkeypatch.setattr(Gpu, "has_timestamps", has_timestamps)
    monkeypatch.setattr(GpuClock, "raise_to_full", lambda clock: probes.append(clock._probe(1)))
    monkeypatch.setattr(webgpu_rig, "clock_of", webgpu_rig.clock_of.__wrapped__)
    timer = webgpu_rig.WebGpuTimer(replace(device, software=False))
    x = data("float32", 9, 9)
    calls = [lambda: Dispatcher(device=device).trilu(x, backend="webgpu")]
    timings = [timer.time_trial(calls, None), *timer.time_interleaved([calls, calls])]
    assert len(probes) == sum(timing.samples + 1 for timing in timings)
    assert min(probes) > 0

    chained, written = 1, np.zeros(2, np.uint32)
    for _ in range(PROBE.sizes["steps"]):
        chained = (chained ^ chained >> 15) * 2654435761 % 2**32
    gpu.read(gpu._baton, written.view(np.uint8))
    assert written[0] == chained, "the probe's work was not done"


def test_the_peer_is_checked_and_shares_our_clock(device, monkeypatch):
    pytest.importorskip("onnxruntime_ep_webgpu")
    if device.driver.startswith("Mesa 22."):
        pytest.skip("the provider's Dawn refuses this Mesa")
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    (case,) = tw.bench(gemm="16x24x32", backend="webgpu").cases
    assert case.peer == "ONNX Runtime WebGPU"
    assert case.peer_us > 0
    assert case.peer_error < 1e-6
    assert "both sides were timed by the host's clock" in case.notes[0]


@pytest.mark.parametrize(
    ("sound", "faulty", "fault"),
    [
        ("at < p.whole", "at <= p.whole", "outside the output"),
        ("at < p.whole", "at + 1u < p.whole", "are wrong"),
    ],
)
def test_the_check_sees_what_a_kernel_does_on_the_device(device, monkeypatch, sound, faulty, fault):
    bench, compiled = Workbench(Case("mask", trilu("f32", 8, 8)), device), Pipelines.of
    assert bench.check(named("trilu_flat", Sweep(32, 1))).outcome == "ok"
    monkeypatch.setattr(
        Pipelines,
        "of",
        lambda own, launch: compiled(own, replace(launch, source=launch.source.replace(sound, faulty))),
    )
    assert fault in bench.check(named("trilu_flat", Sweep(32, 1))).reason


def test_a_lost_device_ends_the_worker_and_not_the_run(device, monkeypatch):
    case = Case("product", gemm("f32", 4, 4, 4))
    bench = Workbench(case, device)

    def lost(*arguments):
        raise RuntimeError("the device was lost")

    monkeypatch.setattr(Gpu, "read", lost)
    with pytest.raises(DeviceLost, match="device was lost"):
        bench.check(BACKEND.ranked(case.problem, device)[0])


def test_an_array_that_changes_between_calls_is_read_again(device):
    a, b = data("float32", 5, 8), data("float32", 8, 6)
    for _ in range(2):
        near_product(a, b)(tw.matmul(a, b, backend="webgpu"))
        b *= 2


def test_float16_results_are_rounded_to_nearest_even(device):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16)[None]
    for alpha in (1.5, 0.25, 1 + 2.0**-11):
        with np.errstate(over="ignore"):
            expected = (halves.astype(np.float32) * np.float32(alpha)).astype(np.float16)
        result = tw.gemm(np.ones((1, 1), np.float16), halves, alpha=alpha, backend="webgpu")
        np.testing.assert_array_equal(result, expected)


def test_bfloat16_results_are_rounded_to_nearest_even(device):
    normal = np.arange(0x0100, 0x7F80, dtype=np.uint16).view("bfloat16")[None]
    for alpha in (1.5, 1 + 2.0**-8):
        with np.errstate(over="ignore"):
            expected = (normal.astype(np.float32) * np.float32(alpha)).astype("bfloat16")
        result = tw.gemm(np.ones((1, 1), "bfloat16"), normal, alpha=alpha, backend="webgpu")
        np.testing.assert_array_equal(result.view(np.uint16), expected.view(np.uint16))


def test_a_type_that_wgsl_lacks_is_unsupported_by_name(device):
    with pytest.raises(tw.UnsupportedError, match="WGSL has no float64"):
        tw.matmul(data("float64", 2, 2), data("float64", 2, 2), backend="webgpu")


@pytest.mark.parametrize(("software", "chosen"), [(True, "cpu"), (False, "webgpu")])
def test_auto_takes_an_adapter_only_if_it_is_hardware(monkeypatch, software, chosen):
    monkeypatch.setattr(backends, "BACKEND_NAMES", ("webgpu", "cpu"))
    monkeypatch.setattr(BACKEND, "devices", lambda threads: [replace(DESCRIBED, software=software)])
    assert backends.find_device("auto").backend == chosen


def test_a_software_adapter_is_named_as_such(device):
    assert ("software adapter" in device.name) == ("llvmpipe" in device.name or device.software)


def test_without_wgpu_the_message_names_the_extra():
    code = "import sys; sys.modules.update(wgpu=None, wgpudawn=None); from tilewright.cli import main; "
    run = python(code + "sys.argv[1:] = ['check', '--backend', 'webgpu']; main()", TILEWRIGHT_WEBGPU="")
    assert run.returncode == 2
    assert "pip install '.[webgpu]'" in run.stderr


def test_without_an_adapter_the_message_names_a_driver(device):
    code = "import sys, wgpu.backends.auto; wgpu.gpu.enumerate_adapters_sync = list; "
    code += "from tilewright.cli import main; "
    run = python(code + "sys.argv[1:] = ['check', '--backend', 'webgpu']; main()")
    assert run.returncode == 2
    assert "mesa-vulkan-drivers" in run.stderr


def test_listing_dawns_adapters_leaves_standard_error_clean_and_open(device):
    pytest.importorskip("wgpudawn")
    code = "import sys; from tilewright.backends import find_device; find_device('webgpu'); "
    run = python(code + "print('afterwards', file=sys.stderr)", TILEWRIGHT_WEBGPU="dawn")
    assert "artificially reduced" not in run.stderr
    assert run.stderr.endswith("afterwards\n")


@pytest.mark.slow
def test_triton_can_be_imported_after_adapters_are_listed(device):
    pytest.importorskip("triton")
    program = "from tilewright.backends import find_device; find_device('webgpu'); import triton"
    assert python(program).returncode == 0
