"""Products that need gradients. They are taken over once autograd has made a forward and a backward graph."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch._functorch import config as functorch_config
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, GraphModule

from tilewright.plan.fx.nodes import value_of
from tilewright.torch.records import GraphRecord
from tilewright.torch.takeover import take_over
from tilewright.tuning.debug_log import logging_as_asked


def is_differentiated(graph: Graph) -> bool:
    """A view is judged by its base, since asking a view for its history can be an error."""
    results = (value_of(node) for node in graph.nodes if node.op != "placeholder")
    bases = (x if x._base is None else x._base for x in results if isinstance(x, Tensor))
    return any(base.grad_fn is not None for base in bases)


@contextmanager
def below_autograd(options: Mapping[str, bool], record: GraphRecord) -> Iterator[Any]:
    """Gives Inductor's `inner_compile`. The backward graph comes to it at the first backward pass."""
    from torch._inductor.compile_fx import compile_fx_inner

    def compile_part(module: GraphModule, inputs: Sequence[Any], **settings: Any) -> Any:
        record.begin_part("backward" if settings.get("is_backward") else "forward", module.graph)
        with logging_as_asked(), unset_fake_temporarily():
            take_over(module, (), {**options, "tilewright.pack": False}, record)
        return compile_fx_inner(module, inputs, **settings)

    # That cache goes by the graph above autograd, so the default back end and we would get each other's code.
    with functorch_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
        yield compile_part
