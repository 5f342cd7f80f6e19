"""The driver's mailbox: an actor on its node, since a task cannot call the driver itself."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from tilewright.tuning.cluster.posts import News, Post

_LONGEST_WAIT_S = 1.0


class Mailbox:
    def __init__(self, deadline: float) -> None:
        """`deadline` is a `time.time` of the driver, whose clock no other node has to agree with."""
        self._deadline = deadline
        self._unread: list[Post] = []
        self._read = 0
        self._arrived = asyncio.Event()
        self._histories: dict[int, list[News]] = defaultdict(list)

    async def brief(self, task: int) -> tuple[list[News], float]:
        """What the task's earlier attempts sent, and the seconds that the run has left."""
        return self._histories[task], self._deadline - time.time()

    async def post(self, post: Post) -> None:
        self._unread.append(post)
        self._histories[post.task] += post.news
        self._arrived.set()

    async def collect(self, read: int, *, wait: bool) -> list[Post]:
        """The posts after the first `read`. They are kept until then, in case the driver is interrupted."""
        if read > self._read:
            del self._unread[: read - self._read]
            self._read = read
        if wait and not self._unread:
            self._arrived.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), _LONGEST_WAIT_S)
        return list(self._unread)

    async def forget(self, task: int) -> None:
        self._histories.pop(task, None)
