"""TensileLite's configs: what they fuse, and what is refused by name."""

import json
from dataclasses import replace

import numpy as np
import pytest
from tensile_files import config, group, load, problem, saved
from typer.testing import CliRunner

import tilewright as tw
from tilewright.backends.cpu.measure.peers import host_peers
from tilewright.cli.app import app
from tilewright.dispatch.dispatcher import DISPATCHER
from tilewright.formats.fields import Fields
from tilewright.formats.saved_call import call_members, read_call
from tilewright.kernel.measuring import OperandSet
from tilewright.measure.calls import bind
from tilewright.problem.case import Cycle
from tilewright.problem.keys import problem_from_key, problem_key
from tilewright.reference.sample import Sample, scalars_of
from tilewright.reference.toolkit import HostToolkit

M, N, BATCH, K = 6, 5, 2, 8
SCALED = {"UseScaleAB": "Vector", "UseScaleCD": True, "UseScaleAlphaVec": 1, "UseBias": 1}


def lite(*activations, size=(M, N, BATCH, K), final=(), **keys):
    steps = group(size)
    choices = {"ActivationArgs": [[{"Enum": name}] for name in activations], **dict(final)}
    steps["BenchmarkFinalParameters"] += [{key: value} for key, value in choices.items()]
    return problem(steps, **{"Activation": True, "TransposeA": True, "TransposeB": False, **keys})


def test_each_choice_of_a_group_is_a_case(tmp_path):
    final = {"BiasTypeArgs": ["s", "h"], "FactorDimArgs": [0, 1]}
    loaded = load(tmp_path, config(lite("none", "Relu", final=final, DataType="h", UseBias=3)))
    assert {case.name for case in loaded.cases} == {
        f"hgemm_TN_bias-{bias}{axis}{activation}_6x5x2x8"
        for bias in "sh"
        for axis in ("", "_alongN")
        for activation in ("", "_relu")
    }


@pytest.mark.parametrize("entry", [lite("none"), lite(), lite("relu", Activation=False)])
def test_without_an_activation_it_is_the_plain_problem(tmp_path, entry):
    (plain,) = load(
        tmp_path, config(problem(group((M, N, BATCH, K)), TransposeA=True, TransposeB=False))
    ).cases
    assert [(case.name, case.problem) for case in load(tmp_path, config(entry)).cases] == [
        (plain.name, plain.problem)
    ]


@pytest.mark.parametrize("axis", [1, 2], ids=["along M", "along N"])
def test_the_result_is_tensilelite_s_formula(tmp_path, axis):
    keys = SCALED | {"UseScaleAlphaVec": axis, "UseBias": axis, "SetConstStrideBias": [[2, -1]]}
    values = {"DataInitValueActivationArgs": [0.25, 9], "DataInitTypeBeta": 17, "DataInitTypeScaleC": 17}
    (case,) = load(tmp_path, config(lite("leakyrelu", **keys), **values)).cases
    assert (case.fills["scale_c"], case.fills["scale_out"]) == (Cycle((-1,)), Cycle((2,)))
    sample = Sample(HostToolkit(), replace(case, fills={}), random=False)
    d = bind(DISPATCHER, case.signature, sample.inputs, sample.out, scalars_of(case))()

    flat = {role: np.ravel(x).astype(float) for role, x in sample.inputs.items()}
    a, b, c = (
        flat["b"].reshape(BATCH, M, K),
        flat["a"].reshape(BATCH, N, K),
        flat["bias"].reshape(BATCH, N, M),
    )
    for batch, j, i in np.ndindex(BATCH, N, M):
        place, length = (i, M) if axis == 1 else (j, N)
        x = (
            2
            * a[batch, i]
            @ b[batch, j]
            * flat["scale_b"][i]
            * flat["scale_a"][j]
            * flat["scale_vector"][place]
        )
        x += -c[batch, j, i] * flat["scale_c"][0] + flat["bias_vector"][batch * length + place]
        assert d[batch, j, i] == pytest.approx(max(x, x / 4) * flat["scale_out"][0], abs=1e-4)


def test_a_config_is_checked_and_what_an_export_lacks_is_named(tmp_path):
    int8 = {"DataType": "i8", "DestDataType": "i8", "ComputeDataType": "s"}
    path = saved(tmp_path, config(lite("gelu", UseBias=1), lite("clippedrelu", **int8, **SCALED)))
    run = CliRunner().invoke(app, ["check", str(path), "--backend", "cpu", "--json", "-"])
    assert [case["status"] for case in json.loads(run.stdout)["cases"]] == ["ok", "ok"]
    run = CliRunner().invoke(app, ["export", str(path), "--backend", "cpu", "-o", str(tmp_path / "out")])
    assert run.exit_code != 0
    assert "an exported kernel cannot have clip" in " ".join(run.stderr.split())
    assert "const void *bias_vector" in (tmp_path / "out" / "tuned.h").read_text()


@pytest.mark.parametrize(
    ("entry", "named"),
    [
        (lite("relu", Sparse=1, UseBias=1), "Sparse"),
        (lite("dgelu", Gradient=True, UseE=True), "Gradient (the backward pass) and UseE"),
        (lite("none", GroupedGemm=True), "GroupedGemm"),
        (lite("mish"), "the activation mish"),
        (lite("gelu", DataType="d"), "gelu is not supported for ComputeDataType d"),
        (lite(UseBias=1, final={"BiasTypeArgs": ["f8"]}), "a bias of type f8 (8-bit float)"),
    ],
)
def test_what_is_lacking_is_named(tmp_path, entry, named):
    loaded = load(tmp_path, config(entry))
    assert not loaded.cases
    assert named in loaded.refused[0].reason


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (config(lite(UseBias=4)), "UseBias: expected 0, 1"),
        (config(lite(UseScaleAB="Vectr")), "did you mean .?Vector"),
        (config(lite(final={"ActivationArgs": [[{"Enm": "relu"}]]})), r"such as \[Enum: relu\]"),
        (config(lite("tanh"), DataInitValueActivationArgs=[1]), "tanh takes 2 numbers"),
        (config(lite(UseBias=1, SetConstStrideBias=[[2, 3]])), "a stride of 3 is below"),
    ],
)
def test_a_wrong_value_is_an_error(tmp_path, document, message):
    with pytest.raises(tw.InputError, match=message):
        load(tmp_path, document)


def test_stream_k_needs_no_split_and_amd_s_keys_are_known(tmp_path):
    fork = {"StreamK": [0, 3], "GlobalSplitU": [0], "PreloadKernArgs": [1], "ActivationFuncCall": [0]}
    loaded = load(tmp_path, config(problem(group((M, N, BATCH, K), **fork)), MinKForGSU=1))
    assert [dict(settings)["split_k"] for settings in loaded.cases[0].tilings.every()] == [1]
    assert loaded.spaces[0].rejected == {"GlobalSplitU is below 1": 1}
    assert not [key for key in loaded.keys if key.kind == "unknown"]


@pytest.mark.parametrize("types", ["s s s", "i8 i i", "i8 i s", "i8 h s"])
def test_keys_and_saved_calls_keep_every_part(tmp_path, types):
    keys = dict(zip(("DataType", "DestDataType", "ComputeDataType"), types.split(), strict=True))
    document = config(lite("relu", "clamp", **keys, **SCALED), DataInitValueActivationArgs=[0.1, 7])
    for case in load(tmp_path, document).cases:
        assert problem_from_key(problem_key(case.problem)) == case.problem
        entry = json.loads(json.dumps({"name": "x", "op": "Gemm", "call": call_members(case)}))
        assert read_call(Fields(entry, "x", print), "x").signature == case.signature


@pytest.mark.parametrize(
    ("entry", "names"),
    [
        (lite("none", **SCALED), ["NumPy"]),
        (lite("relu", size=(M, N, 1, K), UseBias=2, final={"BiasTypeArgs": ["h"]}), ["ONNX Runtime"]),
    ],
)
def test_a_peer_computes_the_same(tmp_path, entry, names):
    (case,) = load(tmp_path, config(entry)).cases
    sample, peers = Sample(HostToolkit(), case, random=False), host_peers(case, 1)
    assert [peer.name for peer in peers if peer.name != "PyTorch"] == names
    for peer in peers:
        assert sample.check_peer(peer.bind(OperandSet(sample.inputs, sample.out))).fault is None, peer.name


@pytest.mark.parametrize("keys", [SCALED | {"UseBeta": False}, {"UseBias": 2}])
def test_torch_s_peer_computes_the_same(tmp_path, keys):
    torch = pytest.importorskip("torch")
    from tilewright.backends.cuda.measure.peers import torch_peers
    from tilewright.reference.torch_toolkit import TorchToolkit

    (case,) = load(tmp_path, config(lite("gelu", **keys))).cases
    sample, (peer,) = Sample(TorchToolkit(torch.device("cpu")), case, random=False), torch_peers(case)
    assert sample.check_peer(peer.bind(OperandSet(sample.inputs, sample.out))).fault is None


def test_a_peer_that_cannot_says_why(tmp_path):
    (case,) = load(tmp_path, config(lite("tanh"))).cases
    with pytest.raises(tw.UnsupportedError, match="tanh"):
        host_peers(case, 1)[0].bind(None)


def test_at_a_clipped_relu_s_step_either_side_is_right_but_only_there(tmp_path):
    values = {"DataInitTypeAB": 1, "DataInitTypeAlpha": 1, "DataInitTypeBeta": 0}

    def accepts(threshold, result):
        document = config(lite("clippedrelu"), **values, DataInitValueActivationArgs=[threshold, 100])
        sample = Sample(HostToolkit(), load(tmp_path, document).cases[0], random=False)
        return sample.check(lambda scalars: sample.out.fill(result)).fault is None

    assert [accepts(K, 0), accepts(K, K), accepts(K, K / 2), accepts(K + 0.01, K)] == [
        True,
        True,
        False,
        False,
    ]
