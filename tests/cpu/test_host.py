import os
import subprocess
import sys

import pytest

from tilewright.backends.cpu.runtime import host
from tilewright.problem.errors import InputError


def system_with(root, cgroup, files):
    for name, text in {
        "proc/self/cgroup": cgroup,
        **{f"sys/fs/cgroup/{n}": t for n, t in files.items()},
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4),
        ("3:cpu,cpuacct:/job", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_quotas_limit_the_threads(tmp_path, monkeypatch, cgroup, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    assert host.usable_processors(system_with(tmp_path, cgroup, files)) == expected


def test_a_cgroup_limits_the_free_memory(tmp_path):
    files = {"memory.max": "5000", "memory.stat": "anon 1000\nfile 3000"}
    assert host.free_memory(system_with(tmp_path, "0::/", files)) == 4000


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity masks")
def test_affinity_limits_the_threads():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from tilewright.backends.cpu.runtime.host import host_device; print(host_device(None).units)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"1"


def test_the_thread_option_is_an_upper_limit():
    assert host.host_device(1).units == 1
    assert host.host_device(10_000).units == host.host_device(None).units
    with pytest.raises(InputError, match="at least 1"):
        host.host_device(0)
