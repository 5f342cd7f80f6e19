"""Raising the clock, on a simulated card."""

import pytest

from tilewright.backends.webgpu.measure.gpu_clock import GpuClock


class Card:
    """Idling drops it to a fifth of its clock, and each 0.4 s of load raises it by a fifth."""

    def __init__(self):
        self.now, self.busy_s, self.ceiling = 0.0, 0.0, 1.0
        self.clock = GpuClock(self.probe, lambda: self.now)

    @property
    def speed(self):
        return min(0.2 * (1 + self.busy_s // 0.4), self.ceiling)

    def probe(self, count):
        each_s = 200e-6 / self.speed
        self.now += count * each_s
        self.busy_s += count * each_s
        return 1e6 * each_s

    def idle(self, seconds):
        self.now, self.busy_s = self.now + seconds, 0.0

    def seconds_to(self, step):
        start = self.now
        step()
        return self.now - start


@pytest.fixture
def card():
    card = Card()
    card.clock.raise_to_full()
    return card


def test_the_first_use_finds_the_full_clock_from_a_low_one(card):
    assert card.speed == 1


def test_a_full_clock_costs_one_probe(card):
    assert card.seconds_to(card.clock.raise_to_full) == pytest.approx(200e-6)


def test_a_lowered_clock_is_loaded_only_until_it_is_full(card):
    card.idle(3)
    assert card.seconds_to(card.clock.raise_to_full) == pytest.approx(1.6, abs=0.05)
    assert card.speed == 1


def test_a_hot_card_is_waited_for_once_and_its_recovery_is_noticed(card):
    card.ceiling = 0.8
    assert card.seconds_to(card.clock.raise_to_full) > 1
    assert card.seconds_to(card.clock.raise_to_full) < 0.001
    card.ceiling = 1.0
    card.clock.raise_to_full()
    card.idle(3)
    card.clock.raise_to_full()
    assert card.speed == 1


def test_trials_spend_about_a_third_of_the_time_on_it_at_most_and_a_final_what_it_needs(card):
    spent_s = 0.0
    for _ in range(2000):
        card.idle(0.1)
        spent_s += card.seconds_to(card.clock.raise_if_affordable)
    assert spent_s / card.now == pytest.approx(1 / 3, abs=0.02)
    card.idle(0.1)
    card.clock.raise_to_full()
    assert card.speed == 1
