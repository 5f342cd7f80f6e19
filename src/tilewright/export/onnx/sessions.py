"""Models in ONNX Runtime: optimised, profiled node by node, and timed in turns."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import onnxruntime

from tilewright.kernel import measuring
from tilewright.problem.errors import InputError

Feeds = Mapping[str, Any]
OPTIMISED_WEIGHTS = "tilewright-optimised.data"
_LEVELS = onnxruntime.GraphOptimizationLevel
_SECONDS_PER_SHAPE, _FEWEST_ROUNDS, _MOST_ROUNDS = 2.0, 3, 40


@contextmanager
def _refusals(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors share no base of their own.
        raise InputError(f"ONNX Runtime cannot {what}: {' '.join(str(error).split())[:400]}") from None


def _opened(model: Path, options: Any) -> Any:
    options.log_severity_level = 4
    with _refusals("load it"):
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)


def optimise(model: Path, target: Path) -> None:
    """With every fusion. The last level, which lays out convolutions for a processor, waits for the load."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = _LEVELS.ORT_ENABLE_EXTENDED, 1
    options.optimized_model_filepath = str(target)
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", OPTIMISED_WEIGHTS
    )
    _opened(model, options)


@dataclass
class Profile:
    """One run, by the nodes' names."""

    times_us: Counter[str] = field(default_factory=Counter)
    rows: dict[str, int] = field(default_factory=dict)  # Of each one's first result.
    float32: set[str] = field(default_factory=set)  # Those where it has this type.


class Session:
    """One that is `profiled` runs its nodes as they are, so that their names stay."""

    def __init__(
        self, model: Path, threads: int, library: Path | None = None, profiled: bool = False
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Otherwise one session's idle threads would take the processors from the next one's run.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if profiled:
            options.graph_optimization_level, options.enable_profiling = _LEVELS.ORT_DISABLE_ALL, True
            options.profile_file_prefix = str(model.with_name("profile"))
        if library:
            with _refusals("load the library"):
                options.register_custom_ops_library(str(library))
        self._session = _opened(model, options)

    def run(self, feeds: Feeds) -> list[Any]:
        with _refusals("run it on these shapes"):
            return list(self._session.run(None, feeds))

    def profiles(self) -> list[Profile]:
        """Of every run so far. It ends the profiling."""
        profiles = [Profile()]
        for event in json.loads(Path(self._session.end_profiling()).read_bytes(), strict=False):
            if event["name"] == "model_run":
                profiles.append(Profile())
            elif event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                name, own = event["name"].removesuffix("_kernel_time"), profiles[-1]
                own.times_us[name] += event["dur"]
                for result in event["args"].get("output_type_shape", [])[:1]:
                    ((element, shape),) = result.items()
                    own.float32.update([name] * (element == "float"))
                    own.rows[name] = max(own.rows.get(name, 0), prod(shape[:-1]))
        return profiles[:-1]


def in_turns(sessions: Sequence[Session], feeds: Feeds, most_rounds: int = _MOST_ROUNDS) -> list[list[float]]:
    """Each session's times in microseconds, one for each round."""
    times: list[list[float]] = [[] for _ in sessions]
    end = time.perf_counter() + _SECONDS_PER_SHAPE
    while len(times[0]) < _FEWEST_ROUNDS or (len(times[0]) < most_rounds and time.perf_counter() < end):
        for index in measuring.in_turns(len(sessions), len(times[0])):
            start = time.perf_counter()
            sessions[index].run(feeds)
            times[index].append(1e6 * (time.perf_counter() - start))
    return times
