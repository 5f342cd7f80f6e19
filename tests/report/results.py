"""Result files for the tests of `report` and `compare`."""

import json

from typer.testing import CliRunner

from tilewright.cli.app import app

DEVICE = {"backend": "cuda", "name": "Some GPU"}


def tilewright(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def case(name, time_us=100.0, **fields):
    sizes = {
        "op": "Gemm",
        "dtype": "float32",
        "batch": 1,
        "m": 64,
        "n": 32,
        "k": 16,
        "flops": 65536,
        "bytes": 14336,
    }
    times = {"time_us": time_us, "spread_us": time_us and time_us / 50, "peer": "A peer", "peer_us": 200.0}
    return {"name": name, **sizes, "status": "ok", "kernel": "tiled", **times, **fields}


def result_file(path, *cases, **members):
    path.write_text(json.dumps({"format": 1, "device": DEVICE, "cases": cases, **members}))
    return path
