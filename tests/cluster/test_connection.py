"""`--ray local`, and addresses that lead nowhere."""

import json
import os
import socket
from contextlib import suppress
from importlib import import_module
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from tilewright.cli.app import app
from tilewright.measure.worker_process import ServiceProcess

ray = pytest.importorskip("ray")


def tilewright(*arguments):
    return CliRunner().invoke(
        app, [*arguments, "--gemm", "8x8x8", "--backend", "cpu"], catch_exceptions=False
    )


def is_loopback(text):
    address = ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.slow
def test_a_local_ray_tunes_keeps_to_loopback_and_leaves_nothing_behind(monkeypatch):
    import_module("threadpoolctl")  # Importing it sets a variable.
    others, environment = set(psutil.Process().children(recursive=True)), dict(os.environ)
    processes, addresses, call = {}, set(), ServiceProcess.call

    def look_and_call(service, *arguments, **options):
        for process in set(psutil.Process().children(recursive=True)) - others:
            with suppress(psutil.Error):
                if not (command := process.cmdline()):  # It is just starting or ending.
                    continue
                processes[process] = Path(command[0]).name, " ".join(command)
                sockets = process.net_connections("inet")
                addresses.update(end.ip for each in sockets for end in (each.laddr, each.raddr) if end)
                may_report = processes[process][0] == "raylet" or "dashboard.py" in processes[process][1]
                if may_report and (variables := process.environ()):
                    assert variables["RAY_USAGE_STATS_ENABLED"] == "0"
                    assert variables["http_proxy"].startswith("http://127.0.0.1:")
        return call(service, *arguments, **options)

    monkeypatch.setattr(ServiceProcess, "call", look_and_call)
    result = tilewright("tune", "--ray", "local", "--trials", "2", "--json", "-")
    (case,) = json.loads(result.stdout)["cases"]
    assert (result.exit_code, case["status"], case["trials"]) == (0, "ok", 2)

    assert {"raylet", "gcs_server"} <= {name for name, _ in processes.values()}
    assert addresses
    assert all(map(is_loopback, addresses)), addresses
    _, alive = psutil.wait_procs(processes, timeout=30)
    assert [processes[process] for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert not ray.is_initialized()
    assert dict(os.environ) == environment


def test_a_port_where_nothing_listens_is_reported_at_once():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        result = tilewright("tune", "--ray", address)
    assert result.exit_code == 2
    assert f"no Ray cluster answers at {address}" in result.stderr


@pytest.mark.parametrize("where", ["", "locale", "127.0.0.1", "127.0.0.1:port", "ray://127.0.0.1:0"])
def test_what_is_no_address_is_refused(where):
    result = tilewright("tune", "--ray", where)
    assert (result.exit_code, "HOST:PORT" in result.stderr) == (2, True)


def test_other_commands_and_a_missing_ray_are_explained(monkeypatch):
    assert "tune only" in tilewright("bench", "--ray", "local").stderr
    monkeypatch.setattr("tilewright.problem.errors.find_spec", lambda name: None)
    assert "[ray]" in tilewright("tune", "--ray", "local").stderr
