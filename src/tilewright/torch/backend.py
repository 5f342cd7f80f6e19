"""`torch.compile(model, backend="tilewright")`: our kernels for the products, and Inductor for the rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import torch
from torch._inductor import config as inductor_config
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.autograd import forward_ad
from torch.fx import Graph, GraphModule, Node

from tilewright.backends import backend_named
from tilewright.formats.spelling import hint
from tilewright.plan.fx.nodes import tensor_of
from tilewright.plan.fx.sites import Site, find_sites, is_never_written
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.errors import InputError
from tilewright.torch.constants import Supply
from tilewright.torch.contests import contest_of, packed_if_it_may_pay
from tilewright.torch.eligibility import example_of, why_left
from tilewright.torch.fused import backend_of
from tilewright.torch.records import RECORDS, GraphRecord, remember
from tilewright.torch.rewriting import Rewriter
from tilewright.torch.selection import Selector, unraced
from tilewright.torch.siblings import sibling_groups
from tilewright.torch.tuning import tune_contests
from tilewright.tuning.debug_log import logging_as_asked

_PREFIX = "tilewright."
_OPTIONS = ("tilewright.always", "tilewright.captured", "tilewright.pack", "tilewright.tune")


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
    # Where Inductor freezes, weights are the graph's attributes and not its inputs.
    held = [attrgetter(str(node.target))(module) for node in module.graph.find_nodes(op="get_attr")]
    with logging_as_asked(), unset_fake_temporarily():
        rewriter = _rewritten(module, [*example_inputs, *held], options, record)
        supply = Supply(rewriter.recipes)
        constants = supply([*example_inputs, *held])
    if not constants:
        return _compile_rest(module, example_inputs, patches)
    fake_mode = torch._guards.detect_fake_mode(example_inputs)
    assert fake_mode is not None
    for node, constant in zip(rewriter.added, constants, strict=True):
        node.meta["example_value"] = fake_mode.from_tensor(constant, static_shapes=True)
    fakes = [node.meta["example_value"] for node in rewriter.added]
    compiled = _compile_rest(module, [*example_inputs, *fakes], patches)
    return lambda *inputs: compiled(*inputs, *supply((*inputs, *held)))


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


def _rewritten(
    module: GraphModule, inputs: Sequence[Any], options: Mapping[str, bool], record: GraphRecord
) -> Rewriter:
    graph, rewriter = module.graph, Rewriter(module.graph)
    if any(getattr(node.target, "__name__", None) == "_enter_dual_level" for node in graph.nodes):
        record.leave_all("any tensor may carry a tangent")
        return rewriter
    constants = (
        _constants(dict(zip(rewriter.sources, inputs, strict=True))) if options["tilewright.pack"] else set()
    )
    sites = []
    for site in find_sites(graph, constants):
        if reason := why_left(site):
            record.decide([site], None, reason)
        else:
            sites.append(packed_if_it_may_pay(_at_torchs_precision(site)))
    for name in {backend_of(example_of(site)) for site in sites if torch.backends.openmp.is_available()}:
        backend_named(name).share_threads(torch._C.__file__)
    entered = [(group, *contest_of(group)) for group in sibling_groups(sites, constants)]
    if options.get("tilewright.tune"):
        tune_contests([(contest, [None, *contest.raced_rows]) for _, contest, _ in entered])
    selector = Selector(inputs, captured=options["tilewright.captured"])
    choose = unraced if options.get("tilewright.always") else selector.choose
    for group, contest, calls in entered:
        form, reason = choose(contest)
        record.enter(contest, len(group))
        record.decide(group, form, reason)
        for call in calls[form.name] if form else ():
            rewriter.replace(call)
    selector.store()
    graph.lint()
    module.recompile()
    return rewriter


def _compile_rest(module: GraphModule, inputs: Sequence[Any], patches: dict[str, Any]) -> Callable[..., Any]:
    from torch._inductor.compile_fx import compile_fx

    import tilewright.torch.lowering  # noqa: F401

    compiled: Any = compile_fx(module, list(inputs), config_patches=patches)
    return compiled  # type: ignore[no-any-return]


def _constants(given: Mapping[Node, Any]) -> set[Node]:
    """The weights, but for those whose memory the graph may change through another input."""
    tensors = {
        node: x for node, x in given.items() if tensor_of(node) is not None and isinstance(x, torch.Tensor)
    }
    written = {id(x.untyped_storage()) for node, x in tensors.items() if not is_never_written(node)}
    return {
        node
        for node, x in tensors.items()
        if _is_constant(node, x) and id(x.untyped_storage()) not in written
    }


def _is_constant(node: Node, value: object) -> bool:
    """A tensor from inference mode has no version, so a change to it could not be seen."""
    example = tensor_of(node)
    if type(value) is not torch.nn.Parameter or example is None or value.is_inference():
        return False
    return all(type(size) is int for size in (*example.shape, *example.stride()))


def _at_torchs_precision(site: Site) -> Site:
    signature = site.case.signature
    if example_of(site).is_cuda and signature.b is not None and signature.a.dtype == FLOAT32:
        precision: Any = "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "full"
        return replace(site, case=replace(site.case, signature=replace(signature, precision=precision)))
    return site
