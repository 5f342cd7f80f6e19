"""What the GPUs' peers are given for quantised weights computes the case, here on the host."""

import onnxruntime
import pytest

from tilewright.backends.webgpu.measure.peers import _model
from tilewright.formats.shorthand import quantised
from tilewright.kernel.measuring import OperandSet
from tilewright.reference.sample import Sample
from tilewright.reference.toolkit import HostToolkit

each_case = pytest.mark.parametrize(
    "case",
    [quantised("f32", 3, 10, 70, bias=True), quantised("f32", 1, 8, 64, zero_points="absent")],
    ids=lambda case: case.name,
)


@each_case
def test_the_graph_for_onnx_runtimes_webgpu_provider(case):
    sample, session = Sample(HostToolkit(), case, random=False), onnxruntime.InferenceSession(_model(case, 1))
    feeds = {f"{role}0": array for role, array in sample.inputs.items()}
    assert sample.check_peer(lambda: session.run(None, feeds)[0]).fault is None


@each_case
def test_the_expanded_weights_for_cublas(case):
    torch = pytest.importorskip("torch")
    from tilewright.backends.cuda.measure.peers import torch_peers
    from tilewright.reference.torch_toolkit import TorchToolkit

    sample, (peer,) = Sample(TorchToolkit(torch.device("cpu")), case, random=False), torch_peers(case)
    assert sample.check_peer(peer.bind(OperandSet(sample.inputs, sample.out))).fault is None
