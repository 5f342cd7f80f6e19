"""A module's forward pass as an FX graph, recorded from one run on tensors that have no data."""

from collections.abc import Mapping
from contextlib import ExitStack
from operator import getitem
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.fx import Graph, Node
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tilewright.plan.fx.sites import OPERATIONS


class _Recorder(TorchDispatchMode):
    def __init__(self, fake_mode: FakeTensorMode) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = Graph()
        self.constants: set[Node] = set()
        self.modules: list[str] = []  # Those whose forward is under way.
        self._fake_mode = fake_mode
        self._nodes: dict[int, tuple[Node, torch.Tensor]] = {}  # Holding a tensor keeps its id its own.

    def node_of(self, tensor: torch.Tensor) -> Node:
        if id(tensor) not in self._nodes:
            node = self.graph.placeholder(f"input{len(self._nodes)}")
            node.meta["example_value"] = (
                self._fake_mode.from_tensor(tensor) if not hasattr(tensor, "fake_mode") else tensor
            )
            self._nodes[id(tensor)] = node, tensor
            if isinstance(tensor, torch.nn.Parameter):
                self.constants.add(node)
        return self._nodes[id(tensor)][0]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if name == "detach_":  # `torch.tensor` calls this on a tensor that is not yet fake.
            return args[0]
        if func.namespace == "aten" and name not in OPERATIONS:
            # Composite operators, such as einsum, may have products inside.
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = func(*args, **kwargs)
        if tensors := [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]:
            node = self.graph.call_function(func, *tree_map_only(torch.Tensor, self.node_of, (args, kwargs)))
            module = self.modules[-1] if self.modules else ""
            node.meta["example_value"] = result
            node.meta["label"] = (
                module if module and name in ("linear", "addmm") else f"{module}.{name}".lstrip(".")
            )
            for index, tensor in enumerate(tensors):
                part = node if tensor is result else self.graph.call_function(getitem, (node, index))
                part.meta["example_value"] = tensor
                self._nodes[id(tensor)] = part, tensor
        return result


def record(module: torch.nn.Module, inputs: Mapping[str, Any]) -> tuple[Graph, set[Node]]:
    """The graph and its weights. The module and the tensors among the inputs are on the meta device."""
    fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
    recorder = _Recorder(fake_mode)

    def leave(*_: object) -> None:
        recorder.modules.pop()

    with ExitStack() as hooks:
        for name, part in module.named_modules():
            hooks.enter_context(part.register_forward_pre_hook(lambda *_, n=name: recorder.modules.append(n)))
            hooks.enter_context(part.register_forward_hook(leave))
        fakes = tree_map_only(torch.Tensor, fake_mode.from_tensor, dict(inputs))
        # In inference mode, `linear` and `matmul` arrive whole, as they do in a graph of torch.compile.
        with fake_mode, torch.inference_mode(), recorder:
            outputs = [leaf for leaf in tree_leaves(module(**fakes)) if isinstance(leaf, torch.Tensor)]
    recorder.graph.output(tuple(map(recorder.node_of, outputs)))
    return recorder.graph, recorder.constants
