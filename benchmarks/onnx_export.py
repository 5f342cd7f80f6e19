"""A model beside its `export --format onnxruntime`, each in a process of its own with the default options.

The sides take turns, and each keeps its best median. The sizes are the first and last of each range, and the
powers of two between them.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median

import onnx_ir
import onnxruntime

from tilewright.plan.dimensions import parse_ranges
from tilewright.plan.onnx.check import seeded_inputs
from tilewright.plan.onnx.model import bound_inputs

TURNS, SECONDS = 5, 0.5


def shapes_of(ranges: dict[str, range]) -> list[dict[str, int]]:
    longest = max(ranges.values(), key=len)
    sizes = sorted({longest[0], longest[-1], *(1 << x for x in range(31) if 1 << x in longest)})
    places = [longest.index(size) for size in sizes]
    return [{name: own[min(place, len(own) - 1)] for name, own in ranges.items()} for place in places]


def milliseconds(
    model: Path, library: Path | None, shapes: list[dict[str, int]], threads: int
) -> list[float]:
    options, medians = onnxruntime.SessionOptions(), []
    options.intra_op_num_threads = threads
    if library:
        options.register_custom_ops_library(str(library))
    session, graph = onnxruntime.InferenceSession(model, options), onnx_ir.load(model).graph
    for shape in shapes:
        feeds, times = seeded_inputs(bound_inputs(graph, shape)[0]), [0.0]
        while sum(times) < SECONDS or len(times) < 6:
            start = time.perf_counter()
            session.run(None, feeds)
            times.append(time.perf_counter() - start)
        medians.append(1000 * median(times[2:]))
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("export", type=Path, help="The folder of its export.")
    parser.add_argument("--shape", action="append", required=True)
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    shapes = shapes_of(parse_ranges(given.shape))
    sides = (given.model, None), (given.export / "model.onnx", next(given.export.absolute().glob("*.so")))
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        turns = [pool.submit(milliseconds, *side, shapes, given.threads).result() for side in sides * TURNS]
    before, after = ([min(times) for times in zip(*turns[side::2], strict=True)] for side in (0, 1))
    for shape, theirs, ours in zip(shapes, before, after, strict=True):
        print(f"{shape}: {theirs:.2f} ms, exported {ours:.2f} ms, {theirs / ours:.2f}×")
    speedups = [theirs / ours for theirs, ours in zip(before, after, strict=True)]
    print(f"geometric mean {geometric_mean(speedups):.2f}×, worst {min(speedups):.2f}×")


if __name__ == "__main__":
    main()
