"""The cutting of a run into tasks, and what a task tells the driver. No Ray runs here."""

import asyncio
import random
from contextlib import closing
from dataclasses import replace

import pytest
from planted_backend import DEVICE, gemm_case

from tilewright.backends import backend_named
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.trial import Timing, Trial
from tilewright.library.store import Library
from tilewright.tuning.cluster.batches import cut_into_batches
from tilewright.tuning.cluster.mailbox import Mailbox
from tilewright.tuning.cluster.posts import Post, Settled, Tried
from tilewright.tuning.cluster.tally import Tally
from tilewright.tuning.options import RunOptions
from tilewright.tuning.results import describe

CASE = gemm_case()
TIMED = Trial(Candidate.of("tiles", {"tile": 1}), "ok", timing=Timing(1.0, 0.0, 1))


def batches_of(sizes, devices, **options):
    cases = dict(enumerate(gemm_case(m=m) for m in sizes))
    return cut_into_batches(cases, DEVICE, backend_named("cuda"), devices, RunOptions(**options))


@pytest.mark.parametrize("seed", range(20))
def test_each_problem_is_in_one_batch_and_each_device_has_work(seed):
    draw = random.Random(seed)
    sizes = [draw.choice([1, 10**8]) * draw.randint(1, 200) for _ in range(draw.choice([0, 1, 5, 300]))]
    devices = draw.choice([1, 2, 7, 64])
    batches = batches_of(sizes, devices, time_limit_s=draw.choice([None, 60.0]))
    assert sorted(place for batch in batches for place in batch.cases) == list(range(len(sizes)))
    assert sum(len({sizes[place] for place in batch.cases}) for batch in batches) == len(set(sizes))
    assert len(batches) >= min(devices, len(set(sizes)))


def test_a_long_run_ends_in_short_tasks_unless_time_is_limited():
    sizes = range(1, 801)
    counts = [len(batch.cases) for batch in batches_of(sizes, 4)]
    assert counts[:4] == 4 * [100]
    assert max(counts[-4:]) <= 25
    assert [len(batch.cases) for batch in batches_of(sizes, 4, time_limit_s=60.0)] == 4 * [200]
    assert len(batches_of(sizes, 1)) == 1


def test_a_dying_node_cannot_blame_a_candidate_or_fail_a_case():
    pytest.importorskip("ray")
    from tilewright.tuning.cluster.task import Relay

    posts, crash = [], Trial(Candidate.of("tiles", {"tile": 2}), "crashed", "the process died")
    relay = Relay(0, [7], posts.append)
    with closing(relay.ledger(Library(), DEVICE)) as ledger:
        ledger.record(CASE.problem, crash, "abc")
        relay.report(0, replace(describe(CASE), status="failed"))
        assert posts == []
        ledger.record(CASE.problem, TIMED, "abc")
    relay.report(0, describe(CASE))
    assert [news.trial for news in posts[0].news] == [crash, TIMED]
    assert posts[1].news == (Settled(7, describe(CASE)),)


def test_the_desk_keeps_a_post_until_the_driver_has_stored_it():
    async def exchange():
        mailbox, posts = Mailbox(0.0), [Post(task, (f"news {task}",), 0.0) for task in range(3)]
        for post in posts:
            await mailbox.post(post)
        assert await mailbox.collect(0, wait=True) == posts
        assert await mailbox.collect(1, wait=True) == posts[1:]
        assert (await mailbox.brief(0))[0] == ["news 0"]

    asyncio.run(exchange())


def test_a_task_that_is_given_up_fails_only_its_open_cases():
    tally = Tally([CASE, gemm_case(m=9), gemm_case(m=10), gemm_case(m=0)])
    tally.hear(Tried(DEVICE, gemm_case(m=9).problem, TIMED, "abc"))
    tally.hear(Settled(0, describe(CASE)))
    tally.fail([0, 1], "lost")
    assert [(row.status, row.reason, row.trials) for row in tally.rows("cut off")] == [
        ("ok", None, 0),
        ("failed", "lost", 1),
        ("skipped", "cut off", 0),
        ("ok", None, 0),
    ]
