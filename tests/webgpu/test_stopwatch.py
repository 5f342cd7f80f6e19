"""Batches on a simulated device, whose host is slow to wake for a while."""

from statistics import median

import pytest

from tilewright.backends.webgpu.measure.stopwatch import HOST_CLOCK, TIMESTAMPS, Stopwatch


class Queue:
    def __init__(self, call_us, sets=1, waking_us=100, late_batches=0, first_use_us=0):
        self.pass_us, self.sets, self.waking_us = call_us * sets, sets, waking_us
        self.late_batches, self.first_use_us = late_batches, first_use_us
        self.batches = []

    def batch_us(self, passes):
        extra_us = 300 * (len(self.batches) < self.late_batches)
        if passes and not any(self.batches):
            extra_us += self.first_use_us
        self.batches.append(passes)
        return passes * self.pass_us + self.waking_us + extra_us

    def samples(self, clock):
        watch = Stopwatch(self.batch_us, self.sets, clock, lambda: None)
        return [watch.sample() for _ in range(7)]


@pytest.mark.parametrize("late_batches", [0, 2, 5, 8])
@pytest.mark.parametrize(("call_us", "sets"), [(3, 64), (39, 1), (39, 3), (700, 1), (50_000, 1)])
def test_a_slow_start_neither_shortens_the_batches_nor_flatters_the_calls(call_us, sets, late_batches):
    samples = Queue(call_us, sets, late_batches=late_batches, first_use_us=600).samples(HOST_CLOCK)
    assert median(samples) == pytest.approx(call_us)
    assert min(samples) > 0.8 * call_us  # The shortest batch that counts is five times the delay.


def test_timestamps_need_no_empty_batch():
    queue = Queue(4, waking_us=0, first_use_us=500)
    assert queue.samples(TIMESTAMPS) == [4] * 7
    assert 0 not in queue.batches
    assert queue.batches[-1] == 25


@pytest.mark.parametrize(("call_us", "sets", "passes"), [(0.1, 64, 16), (50_000, 1, 1), (1, 2000, 1)])
def test_a_batch_is_bounded_in_calls_and_in_time(call_us, sets, passes):
    queue = Queue(call_us, sets)
    queue.samples(HOST_CLOCK)
    assert max(queue.batches) == passes


def test_timestamps_that_stand_still_are_an_error():
    with pytest.raises(RuntimeError, match="did not advance"):
        Queue(0, waking_us=0).samples(TIMESTAMPS)
