"""`torch.compile(model, backend="tilewright")`: our kernels for the products, and Inductor for the rest."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch._inductor import config as inductor_config
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.autograd import forward_ad
from torch.fx import Graph, GraphModule, Node

from tilewright.formats.spelling import hint
from tilewright.problem.errors import InputError
from tilewright.torch.constants import Supply, refuse_if_freed
from tilewright.torch.records import RECORDS, GraphRecord, remember
from tilewright.torch.takeover import take_over
from tilewright.torch.training import below_autograd, is_differentiated
from tilewright.tuning.debug_log import logging_as_asked

_PREFIX = "tilewright."
_OPTIONS = tuple(_PREFIX + name for name in ("always", "batch_invariant", "captured", "pack", "tune"))


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`mode`, and the options that are not ours, are Inductor's."""
    ours = {name: value for name, value in (options or {}).items() if name.startswith(_PREFIX)}
    for name, value in ours.items():
        if name not in _OPTIONS:
            raise InputError(f"unknown option {name!r}{hint(name, _OPTIONS)}")
        if not isinstance(value, bool):
            raise InputError(f"the option {name!r} is True or False, not {value!r}")
    patches = dict(torch._inductor.list_mode_options(mode)) if mode else {}
    patches |= {name.replace("-", "_"): value for name, value in (options or {}).items() if name not in ours}
    frozen = bool(patches.get("freezing", inductor_config.freezing))
    captured = bool(patches.get("triton.cudagraphs", inductor_config.triton.cudagraphs))
    ours = {"tilewright.pack": frozen, "tilewright.captured": captured} | ours
    copy = _copy_of(module)
    record = GraphRecord(copy.graph)
    compiled = _compiled(copy, example_inputs, ours, patches, record)
    for node in copy.graph.nodes:
        node.meta.pop("grapharg", None)  # Its weak reference to a parameter would bar `swap_tensors`.
    remember(record)

    def run(*inputs: Any) -> Any:
        record.note_sizes(inputs)
        # Inductor's code drops tangents, and Dynamo does not compile again when they appear.
        return module(*inputs) if forward_ad._current_level >= 0 else compiled(*inputs)

    return run


vars(compile_graph)["reset"] = RECORDS.clear  # `torch.compiler.reset` calls this.


def _compiled(
    module: GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, bool],
    patches: dict[str, Any],
    record: GraphRecord,
) -> Callable[..., Any]:
    if any(getattr(node.target, "__name__", None) == "_enter_dual_level" for node in module.graph.nodes):
        record.leave_all("any tensor may carry a tangent")
        return _compile_rest(module, example_inputs, config_patches=patches)
    # Where Inductor freezes, weights are the graph's attributes and not its inputs.
    held = [attrgetter(str(node.target))(module) for node in module.graph.find_nodes(op="get_attr")]
    with logging_as_asked(), unset_fake_temporarily():
        rewriter = take_over(module, [*example_inputs, *held], options, record)
        supply = Supply(rewriter.recipes)
        constants = supply([*example_inputs, *held])
    for node, constant in zip(rewriter.added, constants, strict=True):
        fake_mode = torch._guards.detect_fake_mode(example_inputs)
        assert fake_mode is not None
        node.meta["example_value"] = fake_mode.from_tensor(constant, static_shapes=True)
    inputs = [*example_inputs, *(node.meta["example_value"] for node in rewriter.added)]
    if is_differentiated(module.graph):
        with below_autograd(options, record) as compile_part:
            compiled = _compile_rest(module, inputs, config_patches=patches, inner_compile=compile_part)
    else:
        compiled = _compile_rest(module, inputs, config_patches=patches)
    gathered = rewriter.gathered

    def with_weights(*given: Any) -> Any:
        sources = (*given, *held)
        for place in gathered:
            refuse_if_freed(sources[place])
        return compiled(*given, *supply(sources))

    return with_weights if constants or gathered else compiled


def _copy_of(module: GraphModule) -> GraphModule:
    """Dynamo goes on reading its own graph. The copy keeps the notes that Dynamo left for the compilers."""
    graph, copies = Graph(), dict[Node, Node]()
    graph.output(graph.graph_copy(module.graph, copies))
    copy = GraphModule(module, graph)
    copy.meta.update(module.meta)
    for original, twin in ((module, copy), *copies.items()):
        for name, note in vars(original).items():
            vars(twin).setdefault(name, note)
    return copy


def _compile_rest(module: GraphModule, inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    from torch._inductor.compile_fx import compile_fx

    import tilewright.torch.lowering  # noqa: F401

    compiled: Any = compile_fx(module, list(inputs), **settings)
    return compiled  # type: ignore[no-any-return]
