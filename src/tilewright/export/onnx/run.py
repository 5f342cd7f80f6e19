"""One export of a model: optimise it, race its products, keep the winners, and compare the two models."""

import uuid
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx_ir as ir

from tilewright.backends import BACKEND_NAMES, backend_named, find_device
from tilewright.dispatch.choice import fastest_choice
from tilewright.export.onnx import destination
from tilewright.export.onnx.race import race
from tilewright.export.onnx.rewriting import MODEL, AnyProduct, every_site, rewrite, tidy
from tilewright.export.onnx.sessions import Feeds, Session, in_turns, optimise
from tilewright.export.onnx.sites import Product
from tilewright.kernel.device import Device
from tilewright.kernel.exporting import CustomOperator, FreeOperator, FreeProduct, Span
from tilewright.kernel.row_counts import ranges_within
from tilewright.library.store import Library
from tilewright.plan.dimensions import sample_shapes
from tilewright.plan.onnx.check import largest_difference, seeded_inputs
from tilewright.plan.onnx.model import bound_inputs
from tilewright.plan.sources import onnx_file
from tilewright.problem.errors import InputError, UnsupportedError, at
from tilewright.problem.problem import Gemm
from tilewright.report.model_export import Comparison, ModelExport
from tilewright.tuning.options import RunOptions
from tilewright.tuning.run import run_cases
from tilewright.tuning.site import Progress

# Whatever the shapes, kernels go this far, so that a decoder's prompt is not taken a row at a time.
_FEWEST_COVERED = 512


def export_model(
    name: str,
    ranges: Mapping[str, range],
    folder: Path,
    library: str,
    options: RunOptions,
    progress: Progress,
) -> ModelExport:
    """Tunes first if the options have a budget. `library` is a file's name."""
    device = _host(options)
    options = replace(options, backend=device.backend)
    if (source := onnx_file(name)) is None:
        raise InputError(f"{name}: no such file")
    with destination.staged(folder, library, source) as staging, at(name):
        optimised = staging / "optimised" / MODEL
        optimised.parent.mkdir()
        optimise(source, optimised)
        tidy(optimised, source)
        model, shapes = ir.load(optimised), sample_shapes(ranges)
        bound = [bound_inputs(model.graph, shape) for shape in shapes]
        samples = [seeded_inputs(inputs) for inputs, _, _ in bound]
        rows, float32_nodes = _surveyed(optimised, samples, device)
        sites = every_site(model, float32_nodes)
        used: dict[AnyProduct, list[int]] = {}
        for site in sites:
            if site.name in rows:
                used.setdefault(site.product, []).extend(rows[site.name])
        if not used:
            raise UnsupportedError(
                f"{name}: no product that we can replace runs in it, so there is nothing to export"
            )
        if options.trials is not None or options.time_limit_s is not None:
            _tune(used, options, progress)
        operators = _operators(used, device, Library(options.library))
        build = partial(_build, optimised, float32_nodes, operators, library, device)
        replacements = build(staging / "all", used)
        verdicts = race(
            Session(optimised, device.units, profiled=True),
            Session(staging / "all" / MODEL, device.units, staging / "all" / library, profiled=True),
            samples,
            [site for site in sites if site.product in used],
            replacements,
            len(rows),
        )
        kept = [product for product, verdict in verdicts.items() if verdict.kept]
        made = staging / ("all" if len(kept) == len(used) else "kept")
        if not made.exists():
            build(made, kept)
        sessions = Session(source, device.units), Session(made / MODEL, device.units, made / library)
        comparisons = [_compared(sessions, *each) for each in zip(shapes, samples, strict=True)]
        paths = destination.deliver(made, folder, library)
    return ModelExport(device, tuple(verdicts.values()), tuple(comparisons), tuple(paths), tuple(bound[0][2]))


def _host(options: RunOptions) -> Device:
    name = next(name for name in reversed(BACKEND_NAMES) if backend_named(name).runs_on_host)
    if options.backend not in ("auto", name):
        raise InputError(f"--format onnxruntime is for the {name} back end, not for {options.backend}")
    return find_device(name, options.device, options.threads)


def _surveyed(model: Path, samples: Sequence[Feeds], device: Device) -> tuple[dict[str, list[int]], set[str]]:
    """The rows of each node that runs, and those whose result is float32."""
    session, rows = Session(model, device.units, profiled=True), dict[str, list[int]]()
    for feeds in samples:
        session.run(feeds)
    for profile in (profiles := session.profiles()):
        for name, count in profile.rows.items():
            rows.setdefault(name, []).append(max(count, 1))
    return rows, {name for profile in profiles for name in profile.float32}


def _tune(used: Mapping[AnyProduct, Sequence[int]], options: RunOptions, progress: Progress) -> None:
    cases = [
        product.case(counts[-1], f"{product}, {counts[-1]} rows")
        for product, rows in used.items()
        if isinstance(product, Product)
        for counts in _covering(rows)
        if counts[0] <= max(rows) and counts[-1] >= min(rows)
    ]
    if cases and run_cases("tune", cases, options, progress).interrupted:
        raise KeyboardInterrupt


def _covering(rows: Sequence[int]) -> list[range]:
    return ranges_within(range(1, max(*rows, _FEWEST_COVERED) + 1))


def _operators(
    used: Mapping[AnyProduct, Sequence[int]], device: Device, library: Library
) -> dict[AnyProduct, CustomOperator | FreeOperator]:
    def span(product: Product, rows: range) -> Span:
        problem = product.case(rows[-1]).problem
        assert isinstance(problem, Gemm)
        return Span(
            rows, problem, fastest_choice(backend_named(device.backend), problem, device, library).candidate
        )

    def operator(product: AnyProduct, number: int) -> CustomOperator | FreeOperator:
        if isinstance(product, FreeProduct):
            return FreeOperator(f"MatMul_{number}", product)
        spans = [span(product, counts) for counts in _covering(used[product])]
        return CustomOperator(product.case(1, f"{product.signature.operator}_{number}"), spans)

    return {product: operator(product, number) for number, product in enumerate(used, 1)}


def _build(
    optimised: Path,
    float32_nodes: Container[str],
    operators: Mapping[AnyProduct, CustomOperator | FreeOperator],
    library: str,
    device: Device,
    folder: Path,
    products: Iterable[AnyProduct],
) -> dict[str, list[str]]:
    # A domain of its own keeps a model from loading with the library of another export.
    backend, domain = backend_named(device.backend), f"tilewright.{uuid.uuid4().hex[:12]}"
    own = {product: operators[product] for product in products}
    folder.mkdir()
    (folder / library).write_bytes(backend.operator_library(list(own.values()), domain, device))
    names = {product: operator.name for product, operator in own.items()}
    return rewrite(optimised, folder, float32_nodes, names, domain, partial(backend.pack, device=device))


def _compared(sessions: Sequence[Session], shape: Mapping[str, int], feeds: Feeds) -> Comparison:
    before, after = ({str(i): x for i, x in enumerate(session.run(feeds))} for session in sessions)
    before_us, after_us = map(median, in_turns(sessions, feeds))
    gaps = (
        _largest_gap(x, after[name])
        for name, x in before.items()
        if isinstance(x, np.ndarray) and x.dtype.kind in "biuf"
    )
    return Comparison(shape, before_us, after_us, max(gaps, default=0.0), largest_difference(after, before))


def _largest_gap(before: Any, after: Any) -> float:
    """Infinite where only one of the two is a number."""
    if before.shape != after.shape:
        return float("inf")
    before, after = before.astype(np.float64), after.astype(np.float64)
    differs = (before != after) & ~(np.isnan(before) & np.isnan(after))
    return float(
        np.nan_to_num(abs(before[differs] - after[differs]), nan=np.inf, posinf=np.inf).max(initial=0)
    )
