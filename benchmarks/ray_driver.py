"""What one trial costs the driver of a Ray run: receiving it through the mailbox, and committing it.

    python benchmarks/ray_driver.py

The senders run on this machine too and share its cores, so a driver with a node of its own does better.
"""

import math
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tilewright.backends import backend_named, find_device
from tilewright.formats.shorthand import gemm
from tilewright.kernel.trial import Timing, Trial
from tilewright.library.store import Library
from tilewright.tuning.cluster.local import loopback_environment
from tilewright.tuning.cluster.posts import Clerk, Post, Tried

SENDERS, POSTS_EACH = 8, 500


def main() -> None:
    import ray

    from tilewright.tuning.cluster.connection import connected
    from tilewright.tuning.cluster.mailbox import Mailbox

    device, problem = find_device("cpu"), gemm("f32", 512, 512, 512).problem
    trial = Trial(backend_named("cpu").ranked(problem, device)[0], "ok", None, Timing(1, 0, 1))
    news = (Tried(device, problem, trial, "0" * 64),)

    @ray.remote(num_cpus=0)
    def send(mailbox, task, count):
        for _ in range(count):
            ray.get(mailbox.post.remote(Post(task, news, 0.0)))

    with (
        connected("local"),
        tempfile.TemporaryDirectory() as folder,
        closing(Clerk(Library(Path(folder, "library.sqlite")))) as clerk,
    ):
        mailbox = ray.remote(Mailbox).options(num_cpus=0).remote(math.inf)
        senders = [send.remote(mailbox, task, POSTS_EACH) for task in range(SENDERS)]
        read, start, storing_s = 0, None, 0.0
        while read < SENDERS * POSTS_EACH:
            posts = ray.get(mailbox.collect.remote(read, wait=True))
            arrived = time.perf_counter()
            start = start or (arrived if posts else None)
            for post in posts:
                clerk.store(*post.news)
            storing_s += time.perf_counter() - arrived
            read += len(posts)
        seconds = time.perf_counter() - start
        ray.get(senders)
    print(f"{device.name}, {device.units} cores: {read / seconds:.0f} trials a second from {SENDERS} senders")
    print(f"{seconds / read * 1e3:.2f} ms for each, of which {storing_s / read * 1e3:.2f} ms is the commit")


if __name__ == "__main__":
    with loopback_environment() as environment:
        os.environ.update(environment)
        main()
