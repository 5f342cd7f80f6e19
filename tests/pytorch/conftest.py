"""Compiling with the back end, and seeing what it made of a graph."""

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def enabled_for_one_test():
    """What `enable` has met would show in a later test's `explain` and `tune`."""
    from tilewright.torch import disable, overrides

    yield
    disable()
    for mode in overrides.MODES:
        mode.forget()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Tensors of the test are made there."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
    return request.param


class Compiler:
    def __init__(self):
        self.graphs = []

    def __call__(self, function, *, dynamic=None, **options):
        options = {f"tilewright.{name}": value for name, value in ({"always": True} | options).items()}
        return torch.compile(function, backend="tilewright", dynamic=dynamic, options=options, fullgraph=True)

    @property
    def ours(self):
        return [node for graph in self.graphs for node in graph.nodes if "tilewright." in str(node.target)]

    @property
    def left(self):
        """The names of the other operations."""
        from tilewright.plan.fx.nodes import operation

        return [name for graph in self.graphs for node in graph.nodes if (name := operation(node))]


def _compiler(monkeypatch, rest):
    from tilewright.torch import backend

    compiler = Compiler()

    def recorded(module, inputs, **settings):
        compiler.graphs.append(module.graph)
        return (rest or original)(module, inputs, **settings)

    if "tilewright" not in torch.compiler.list_backends():  # In a checkout that is not installed.
        torch._dynamo.register_backend(backend.compile_graph, name="tilewright")
    original = backend._compile_rest
    monkeypatch.setattr(backend, "_compile_rest", recorded)
    torch._dynamo.reset()
    torch.manual_seed(0)
    return compiler


@pytest.fixture
def compiled(monkeypatch):
    """Eager PyTorch runs the rest of the graph, since Inductor takes seconds for each."""
    with torch.no_grad():
        yield _compiler(monkeypatch, lambda module, inputs, **settings: module.forward)


@pytest.fixture
def with_inductor(monkeypatch):
    with torch.no_grad():
        yield _compiler(monkeypatch, None)
