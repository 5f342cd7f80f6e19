"""Scores search strategies on a recording, as a share of the best recorded speed. It needs no device.

    python benchmarks/replay/score.py RECORDING [--half fitted] [--rivals]

`--rivals` adds Optuna's TPE and Kernel Tuner's strategies: pip install optuna kernel_tuner
"""

import argparse
from collections.abc import Callable, Iterable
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


def shares(recording: Recording, problems: list[Problem], player: Player, budget: int) -> list[float]:
    """For each problem, the mean over the seeds."""
    backend, device, result = backend_named(recording.device.backend), recording.device, []
    held_back = recording.halves()[1]
    for problem in problems:
        times = recording.times[problem]
        ranked = [candidate for candidate in backend.ranked(problem, device) if candidate in times]
        estimate_us = partial(backend.estimate_us, problem, device=device)
        best_us = min(filter(None, times.values()))
        if any(known.problem == problem for known in shipped_winners(device)) and problem in held_back:
            raise SystemExit("a winner of a held-back problem ships with the package, and would give it away")
        with TemporaryDirectory() as folder:
            empty = Library(Path(folder, "library.sqlite"))
            hints = [each.candidate for each in suggested(backend, problem, device, empty, ranked)]
        tried = (player(Search(ranked, estimate_us, budget, hints, seed), times) for seed in SEEDS)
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
    score = partial(shares, recording, problems)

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
