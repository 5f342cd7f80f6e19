"""Scores search strategies on a recording, as a share of the best recorded speed. It needs no device.

    python benchmarks/replay/score.py RECORDING [--half fitted] [--rivals]

`--rivals` adds Optuna's TPE and Kernel Tuner's strategies: pip install optuna kernel_tuner
"""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from recordings import Recording, Times

from tilewright.backends import backend_named
from tilewright.dispatch.choice import suggested
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.trial import Timing, Trial
from tilewright.library.known import shipped_winners
from tilewright.library.store import Library
from tilewright.problem.problem import Problem
from tilewright.search.strategies import STRATEGIES
from tilewright.search.strategy import Search, Strategy

BUDGETS = (8, 16, 32)
SEEDS = range(5)

Player = Callable[[Search, Times], Iterable[Candidate]]  # Gives the candidates that it tried.


def replayed(strategy: Strategy, search: Search, times: Times) -> Iterable[Candidate]:
    trials: dict[Candidate, Trial] = {}
    while batch := strategy(search, trials):
        for c in batch:
            trials[c] = Trial(c, "ok", timing=Timing(times[c], 0, 1)) if times[c] else Trial(c, "failed")
    return trials


def search_of(recording: Recording, problem: Problem) -> Search:
    """As it starts on a fresh install, with no budget yet."""
    backend, device = backend_named(recording.device.backend), recording.device
    if problem in recording.halves()[1] and any(x.problem == problem for x in shipped_winners(device)):
        raise SystemExit("a winner of a held-back problem ships with the package, and would give it away")
    ranked = [c for c in backend.ranked(problem, device) if c in recording.times[problem]]
    with TemporaryDirectory() as folder:
        empty = Library(Path(folder, "library.sqlite"))
        hints = [each.candidate for each in suggested(backend, problem, device, empty, ranked)]
    return Search(ranked, partial(backend.estimate_us, problem, device=device), 0, hints)


def shares(searches: list[tuple[Search, Times]], player: Player, budget: int) -> list[float]:
    """For each problem, the mean over the seeds."""
    result = []
    for search, times in searches:
        best_us = min(filter(None, times.values()))
        tried = (player(replace(search, budget=budget, seed=seed), times) for seed in SEEDS)
        result.append(fmean(max(best_us / times[c] if times[c] else 0 for c in each) for each in tried))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--half", choices=("fitted", "held-back"), default="held-back")
    parser.add_argument("--rivals", action="store_true")
    arguments = parser.parse_args()
    recording = Recording.load(arguments.recording)
    if not recording.exhaustive:
        raise SystemExit(
            f"{arguments.recording} lacks the times of some kernels, so no search can be replayed"
        )
    problems = recording.halves()[arguments.half == "held-back"]
    score = partial(shares, [(search_of(recording, x), recording.times[x]) for x in problems])

    def cell(values: list[float]) -> str:
        return f"{fmean(values):.1%} ({min(values):.1%})"

    sizes = [len(recording.times[problem]) for problem in problems]
    print(f"{recording.device.name}: {len(problems)} problems, of {min(sizes)} to {max(sizes)} kernels each.")
    print(f"Mean (worst problem). With no trial: {cell(score(lambda search, _: search.hints[:1], 0))}.")
    print(f"The cost model's leader alone: {cell(score(lambda search, _: search.ranked[:1], 0))}.\n")
    print("| Strategy |", " | ".join(f"{budget} trials" for budget in BUDGETS), "|")
    print("|---|" + "--:|" * len(BUDGETS))
    for name, strategy in STRATEGIES.items():
        if arguments.rivals or name != "tpe":
            print(
                f"| {name} |", " | ".join(cell(score(partial(replayed, strategy), b)) for b in BUDGETS), "|"
            )
    if arguments.rivals:
        from kernel_tuner_rival import STRATEGY_NAMES, simulated

        cells = []
        for budget in BUDGETS:
            scores = {name: score(partial(simulated, name), budget) for name in STRATEGY_NAMES}
            best = max(scores, key=lambda name: fmean(scores[name]))
            cells.append(f"{cell(scores[best])} `{best}`")
        print("| Kernel Tuner's best |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
