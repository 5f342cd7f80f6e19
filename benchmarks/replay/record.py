"""Times every kernel of varied, seeded problems, so that strategies can be scored with no device.

    python benchmarks/replay/record.py cuda benchmarks/replay/h100.json.gz

With `--trials N`, it records searches of other problems instead, for `fit.py`. With `--layers`,
`--serving` or `--few-tiles` too, those are shaped as the products of models are. Trials go to the kernel
library, so a run that is cut off goes on where it stopped.
"""

import argparse
import random
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median

from recordings import Recording, Times

from tilewright.formats import shorthand
from tilewright.kernel.device import Device
from tilewright.library.store import Library
from tilewright.measure.worker import Worker
from tilewright.measure.worker_service import Equipment
from tilewright.problem.case import Case
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.signature import Layout, Precision, Signature
from tilewright.tuning.options import RunOptions
from tilewright.tuning.run import run_cases

LEADERS = 8
SEEDS = {"exhaustive": 0, "searched": 2, "untuned": 3}  # So that the three share no problem.
MOST_FLOPS = {"cpu": 5e8, "cuda": 1e11, "webgpu": 5e10}
# Each kind comes twice in a row, so that both halves of a recording have it.
KINDS = ("f32", "f16", "int8", "f32", "bf16", "trilu", "f32", "f16", "int8", "f32", "f16", "int8")


def dense(dtype: str, *shape: int) -> Layout:
    return Layout.dense(dtype_named(dtype), shape)


def varied_cases(most_flops: float, seed: int) -> Iterator[Case]:
    draw = random.Random(seed)

    def size(least_bits: int) -> int:
        """Mostly round, as in models, and sometimes not."""
        exact = round(2 ** draw.uniform(least_bits, 13))
        return exact if exact < 64 or draw.random() < 0.25 else exact // 64 * 64

    for number in range(10**6):
        kind = KINDS[number // 2 % len(KINDS)]
        m, n, k = size(0), size(6), size(6)
        while not most_flops / 2000 < 2 * m * n * k < most_flops:
            m, n, k = size(0), size(6), size(6)
        if kind == "trilu":
            signature = Signature("Trilu", dense("f32", max(m // 64, 1), n // 2, k // 2))
        elif kind == "int8":
            signature = Signature("MatMulInteger", dense("u8", m, k), dense("s8", k, n), a_zero=dense("u8"))
        else:
            trans_b, bias = draw.random() < 0.6, dense(kind, n) if draw.random() < 0.5 else None
            b = dense(kind, n, k) if trans_b else dense(kind, k, n)
            signature = Signature("Gemm", dense(kind, m, k), b, bias, trans_b=trans_b)
        yield Case(f"{number}-{kind}-{m}x{n}x{k}", signature)


class Sizes(random.Random):
    """They are drawn, and are no model's."""

    def between(self, least: int, most: int, unit: int = 1) -> int:
        return round(least * (most / least) ** self.random() / unit) * unit

    def layer(self) -> tuple[int, int]:
        width, wide = (width := self.between(768, 6144, 128)), self.between(2 * width, 4 * width, 256)
        return self.choice([(width, width), (width // 4, width), (wide, width), (width, wide)])

    def few(self) -> int:
        return self.choice([1, 1, 2, 4, 8, 12, 16, 24, 32, 32, 48, 64])


def serving_cases(seed: int) -> Iterator[Case]:
    """What a language model's server asks for, and float64."""
    draw = Sizes(seed)

    def many() -> int:
        return draw.choice([draw.between(128, 8192, 64), 128 << draw.randrange(6)])

    def float8(rows: int, precision: Precision) -> Case:
        case = shorthand.scaled_float8("e4m3", rows, *draw.layer(), draw.choice([None, 128]))
        return replace(case, signature=replace(case.signature, precision=precision))

    def experts() -> Case:
        count, sides = draw.between(8, 128, 4), (draw.between(768, 4096, 128), draw.between(512, 3072, 128))
        return shorthand.grouped(shorthand.gemm("bf16", count * draw.between(2, 512), *sides), count)

    while True:
        yield from (
            shorthand.gemm("bf16", rows(), *draw.layer(), "nt") for rows in (*[many] * 5, *[draw.few] * 2)
        )
        yield from (float8(rows(), precision) for rows in (draw.few, many) for precision in ("full", "fp8"))
        yield from (shorthand.quantised("bf16", rows(), *draw.layer(), 4, 128) for rows in (draw.few, many))
        yield experts()
        yield shorthand.gemm(
            "f64", *(draw.between(512, 3072, 64) for _ in range(3)), draw.choice(["nt", "nn"])
        )


def few_tile_cases(seed: int) -> Iterator[Case]:
    """The gradients of weights, the last layer of a decoder's block, and an encoder's layers for one text."""
    draw, encoder = Sizes(seed), Sizes(seed + 1)
    while True:
        for layout in ("tn", "tn", draw.choice(["tn", "nt", "nn"])):
            m, n = draw.between(96, 1536, 32), draw.between(96, 1536, 32)
            yield shorthand.gemm("f32", m, n, draw.between(2000, 80_000_000 // (m + n), 8), layout)
        for _ in range(2):
            n = draw.between(768, 6144, 128)
            yield shorthand.gemm("bf16", draw.between(12, 64, 4), n, draw.between(2 * n, 5 * n, 256), "nt")
        for _ in range(2):
            rows, width = encoder.between(32, 512, 16), encoder.between(256, 1024, 64)
            for n, k in encoder.sample([(1, 1), (3, 1), (4, 1), (1, 4)], 2):
                yield shorthand.gemm("f32", rows, n * width, k * width, "nt", bias=True)


def layer_cases(seed: int) -> Iterator[Case]:
    """What decoding, training and simulation ask for."""
    draw = Sizes(seed)
    between, layer, few = draw.between, draw.layer, draw.few

    def weights(rows: int) -> Case:
        return shorthand.quantised("bf16", rows, *layer(), 4, draw.choice([128, 128, 128, 64, 32]))

    def batch(m: int, n: int, k: int) -> Case:
        count = between(2000, 40000)
        return Case(
            f"{count}x{m}x{n}x{k}", Signature("MatMul", dense("f32", count, m, k), dense("f32", count, k, n))
        )

    while True:
        yield from (shorthand.gemm("bf16", few(), *layer(), "nt") for _ in range(4))
        yield from (weights(few()), weights(few()), weights(between(64, 2048, 32)))
        yield shorthand.gemm("bf16", between(128, 4096, 64), *layer(), "nt")
        sides = (between(512, 8192, 64), between(256, 2048, 64), between(256, 2048, 64))
        yield shorthand.gemm("f32", *sides, draw.choice(["nt", "nn"]), bias=True)
        yield shorthand.gemm("f32", side := between(32, 384, 16), side, between(20_000, 200_000, 100), "tn")
        yield batch(*[between(6, 40)] * 3)


def browser_cases(seed: int) -> Iterator[Case]:
    """The layers of the encoders and decoders that browsers run, in floats and with 4-bit weights."""
    draw = Sizes(seed)

    def sizes(few: bool) -> tuple[int, int, int]:
        while True:
            m = draw.choice([1, 1, draw.between(2, 32)]) if few else draw.between(32, 4096, 4)
            n, k = draw.between(256, 12288, 64), draw.between(256, 12288, 128)
            if 2e6 < 2 * m * n * k < 7e10 and n * k < 64e6:
                return m, n, k

    while True:
        for few in (False, True, False):
            for dtype in ("f32", "f16"):
                yield shorthand.gemm(dtype, *sizes(few), draw.choice(["nt", "nn"]))
            yield shorthand.quantised(draw.choice(["f16", "f16", "f32"]), *sizes(few), 4, 32)


def with_leaders_timed_again(case: Case, device: Device, worker: Worker) -> Times:
    """The fastest of hundreds of short timings is partly luck, so the leaders meet in turns."""
    times = {t.candidate: t.timing and t.timing.median_us for t in Library().trials(case.problem, device)}
    settled: set[object] = set()
    while fresh := [c for c in sorted(filter(times.get, times), key=times.get)[:LEADERS] if c not in settled]:
        # The first heat sets the scale, and a kernel of it runs in each later one to carry that over.
        anchors = sorted(settled, key=lambda c: times[c] or float("inf"))[:1]
        trials = worker.compare(case, [*fresh, *anchors]).trials
        again = {trial.candidate: trial.timing and trial.timing.median_us for trial in trials}
        scale = median(times[c] / again[c] for c in anchors or fresh if again[c])
        times |= {c: again[c] and again[c] * scale for c in fresh}
        settled.update(fresh)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=MOST_FLOPS)
    parser.add_argument("output", type=Path)
    parser.add_argument("--problems", type=int, default=24)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--layers", dest="drawn", action="store_const", const=layer_cases)
    parser.add_argument("--few-tiles", dest="drawn", action="store_const", const=few_tile_cases)
    parser.add_argument("--serving", dest="drawn", action="store_const", const=serving_cases)
    arguments = parser.parse_args()
    exhaustive = arguments.trials is None
    drawn = varied_cases(MOST_FLOPS[arguments.backend], SEEDS["exhaustive" if exhaustive else "searched"])
    drawn = arguments.drawn(SEEDS["searched"]) if arguments.drawn else drawn
    cases = list(islice(drawn, arguments.problems))
    run = run_cases(
        "tune", cases, RunOptions(arguments.backend, exhaustive=exhaustive, trials=arguments.trials)
    )
    if unfinished := [case.name for case in run.cases if case.status != "ok"]:
        raise SystemExit(f"these problems have no result: {', '.join(unfinished)}")
    with closing(Worker(Equipment(), run.device)) as worker:
        times = {case.problem: with_leaders_timed_again(case, run.device, worker) for case in cases}
    Recording(run.device, times, exhaustive).save(arguments.output)
    print(f"{sum(map(len, times.values()))} kernels of {len(times)} problems on {run.device.name}")


if __name__ == "__main__":
    main()
