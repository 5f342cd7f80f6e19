"""The time and memory that `show` takes on Tensile configs too large to spell out.

python benchmarks/tensile_show.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

TILES = [[m, n] for m in range(1, 11) for n in range(1, 11)]
GROUPS = [[4 * x, 4 * y, 1] for x in range(1, 11) for y in range(1, 11)]
VAST_FORK = {
    **{"ThreadTile": TILES, "WorkGroup": GROUPS, "DepthU": list(range(2, 202, 2))},
    **{key: list(range(1, 11)) for key in ("LdsPadA", "WorkGroupMapping", "GlobalSplitU")},
}
VAST_RANGE = {"Range": [[16, 1600], [16, 1600], [1], [16, 1600]]}
CONFIGS = {
    "10^9 permutations": (VAST_FORK, {"Exact": [256, 256, 1, 256]}),
    "10^6 sizes": ({"DepthU": [8, 16]}, VAST_RANGE),
    "both": (VAST_FORK, VAST_RANGE),
}


def measure(path: Path) -> tuple[float, float, dict[str, object]]:
    """Seconds, the peak of resident megabytes, and the counts."""
    shown, start = path.with_suffix(".json"), time.monotonic()
    command = [sys.executable, "-m", "tilewright", "show", str(path), "--json", str(shown)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"show failed on {path}")
    return time.monotonic() - start, usage.ru_maxrss * 1024 / 1e6, json.loads(shown.read_text())["space"]


def main() -> None:
    print("| Config | Permutations | Sizes | Seconds | MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (fork, sizes) in CONFIGS.items():
            group = {
                "ForkParameters": [{key: values} for key, values in fork.items()],
                "BenchmarkFinalParameters": [{"ProblemSizes": [sizes]}],
            }
            path = Path(folder, "config.yaml")
            path.write_text(
                yaml.safe_dump({"BenchmarkProblems": [[{"DataType": "s", "Batched": True}, group]]})
            )
            seconds, megabytes, space = sorted((measure(path) for _ in range(3)), key=lambda run: run[0])[1]
            counts = f"{space['permutations']:,} | {space['sizes']:,}"
            print(f"| {name} | {counts} | {seconds:.2f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main()
