import json
import random

import pytest
from report.results import DEVICE, case, result_file, tilewright

from tilewright.kernel.trial import Timing


def compared(folder, old, new, *options, **members):
    files = result_file(folder / "old.json", *old), result_file(folder / "new.json", *new, **members)
    run = tilewright("compare", *files, *options, "--json", "-")
    return run.exit_code, [entry["verdict"] for entry in json.loads(run.stdout)["cases"]], run.stderr


@pytest.mark.parametrize(
    ("new", "verdict", "status"),
    [
        (case("x", 120), "slower", 1),
        (case("x", 104), "same", 0),
        (case("x", 110), "slower", 1),
        (case("x", 80), "faster", 0),
        (case("x", 120, spread_us=60), "cannot tell", 0),
        (case("x", 265, spread_us=2400), "cannot tell", 0),
        (case("x", 100, spread_us=60), "cannot tell", 0),
        (case("x", 107, spread_us=15), "cannot tell", 0),
        (case("x", 101, spread_us=15), "same", 0),
        (case("x", 130, peer_us=400), "cannot tell", 0),
        (case("x", 130, peer_us=500_000), "slower", 1),
        (case("x", 130, peer_us=258), "same", 0),
        (case("x", 160, peer_us=240), "slower", 1),
        (case("x", 100, peer_us=100), "same", 0),
        (case("x", 120, peer_us=None), "slower", 1),
        (case("x", None, status="wrong", reason="an edge"), "broken", 1),
        (case("x", None, status="skipped", reason="no time left"), "not compared", 0),
        (case("x", 400, m=256), "not compared", 0),
    ],
)
def test_verdicts(tmp_path, new, verdict, status):
    assert compared(tmp_path, [case("x"), case("y")], [new, case("y")])[:2] == (status, [verdict, "same"])


def sampled_run(rng, slowdown):
    """Skewed samples, on a machine whose speed differs from run to run."""
    cases, machine = [], rng.lognormvariate(0, 0.1)
    for number in range(40):
        noise = 0.01 + number / 1000
        ours, peer = (
            Timing.of([base * machine * rng.lognormvariate(0, noise) for _ in range(41)])
            for base in (100 * slowdown, 200)
        )
        cases.append(case(f"c{number}", ours.median_us, spread_us=ours.spread_us, peer_us=peer.median_us))
    return cases


def test_noise_raises_no_alarm_and_a_planted_slowdown_does(tmp_path):
    rng = random.Random(0)
    for _ in range(10):
        old = sampled_run(rng, 1)
        assert compared(tmp_path, old, sampled_run(rng, 1))[:2] == (0, ["same"] * 40)
        planted = [entry | {"time_us": 1.2 * entry["time_us"]} for entry in old]
        assert compared(tmp_path, old, planted)[:2] == (1, ["slower"] * 40)


@pytest.mark.parametrize(
    ("peers", "verdict"), [((202, 198, 201), "slower"), ((260, 160, 230), "cannot tell")]
)
def test_peers_that_scatter_between_the_runs_widen_the_margin(tmp_path, peers, verdict):
    old = [case(name) for name in "xabc"]
    new = [case("x", 120), *(case(name, peer_us=peer) for name, peer in zip("abc", peers, strict=True))]
    _, verdicts, warnings = compared(tmp_path, old, new)
    assert (verdicts[0], "quieter machine" in warnings) == (verdict, verdict == "cannot tell")


def test_a_slowdown_of_every_case_shows_through_scattered_peers(tmp_path):
    drifts = dict(zip("abcde", (1.0, 1.3, 0.8, 1.15, 1.0), strict=True))
    new = [case(name, 120 * drift, peer_us=200 * drift) for name, drift in drifts.items()]
    status, verdicts, _ = compared(tmp_path, list(map(case, drifts)), new)
    assert (status, verdicts) == (1, ["slower", "slower", "same", "slower", "slower"])


def test_the_threshold_can_be_set(tmp_path):
    assert compared(tmp_path, [case("x")], [case("x", 104)], "--threshold", 3)[:2] == (1, ["slower"])
    assert compared(tmp_path, [case("x")], [case("x", 125)], "--threshold", 30)[:2] == (0, ["same"])


def test_one_disturbed_peer_does_not_blind_the_other_cases(tmp_path):
    old = [case(name) for name in "xabcd"]
    new = [case("x", 120), case("a", peer_us=900_000), *old[2:]]
    assert compared(tmp_path, old, new)[:2] == (1, ["slower", "same", "same", "same", "same"])


def test_the_table_and_the_json_count_what_cannot_be_told(tmp_path):
    old = result_file(tmp_path / "old", case("x"), case("y"))
    new = result_file(tmp_path / "new", case("x", 265, spread_us=2400), case("y"))
    assert "2 cases: 1 cannot tell, 1 same." in tilewright("compare", old, new).stdout
    assert json.loads(tilewright("compare", old, new, "--json", "-").stdout)["undecided"] == 1


def test_warnings(tmp_path):
    old, new = [case("x"), case("gone")], [case("x", spread_us=70), case("added")]
    status, verdicts, warnings = compared(tmp_path, old, new, device=DEVICE | {"name": "Another GPU"})
    assert (status, verdicts) == (0, ["cannot tell", "not compared", "not compared"])
    for expected in ("devices differ: Some GPU (cuda), then Another GPU", "2 cases of 3", "quieter machine"):
        assert expected in warnings
    assert "warning" not in compared(tmp_path, old, old)[2]


def test_results_with_nothing_in_common_are_refused(tmp_path):
    run = tilewright(
        "compare", result_file(tmp_path / "a", case("x")), result_file(tmp_path / "b", case("y"))
    )
    assert (run.exit_code, "no case to compare" in run.stderr) == (2, True)


def test_the_table_shows_names_as_text(tmp_path):
    name = "[bold]\x1b[31m"
    run = tilewright("compare", *(result_file(tmp_path / str(t), case(name, t)) for t in (100, 125)))
    assert run.stdout.splitlines()[1].split() == [
        r"[bold]\x1b[31m",
        "100",
        "µs",
        "125",
        "µs",
        "+25.0%",
        "±5%",
        "slower",
    ]
