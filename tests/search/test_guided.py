"""The default strategy, on a space with scripted times."""

from itertools import product

import pytest

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.trial import Timing, Trial
from tilewright.search.guided import guided
from tilewright.search.strategy import Search, fastest_first

FAMILY_US = {"favourite": 10.0, "underrated": 30.0, "hopeless": 1000.0}
SPACE = [
    Candidate.of(family, {"rows": rows, "columns": columns, "depth": depth})
    for family, rows, columns, depth in product(FAMILY_US, range(4), range(4), range(4))
]


def estimate_us(candidate):
    return FAMILY_US[candidate.family] + sum(candidate.config.values())


RANKED = sorted(SPACE, key=estimate_us)
BEST = Candidate.of("underrated", {"rows": 1, "columns": 1, "depth": 1})


def measure(candidate):
    away = sum(abs(value - BEST.config[name]) for name, value in candidate.settings)
    return Trial(candidate, "ok", timing=Timing((5 if candidate.family == BEST.family else 20) + away, 0, 1))


def searched(search, trials=(), measure=measure):
    trials = dict(trials)
    while batch := guided(search, trials):
        assert len(set(batch) - set(trials)) == len(batch)
        trials |= {candidate: measure(candidate) for candidate in batch}
    return trials


def test_the_opening_has_the_default_the_hints_and_every_hopeful_family():
    hint = RANKED[-1]
    opening = guided(Search(RANKED, estimate_us, 32, [hint]), {})
    assert opening[:2] == [RANKED[0], hint]
    assert len(opening) == 20
    families = [candidate.family for candidate in opening[2:]]
    assert (families.count("underrated"), families.count("hopeless")) == (3, 0)


def test_learning_reaches_a_best_candidate_that_the_ranking_buries():
    assert RANKED.index(BEST) > 64
    assert fastest_first(searched(Search(RANKED, estimate_us, 32)))[0][0] == BEST


@pytest.mark.parametrize("budget", [1, 2, 3, 5, 12, 32, 500])
def test_the_budget_is_met_exactly_unless_the_space_runs_out(budget):
    assert len(searched(Search(RANKED, estimate_us, budget))) == min(budget, len(RANKED))


def test_stored_trials_count_towards_a_larger_budget():
    first = searched(Search(RANKED, estimate_us, 12))
    assert guided(Search(RANKED, estimate_us, 12), first) == []
    assert len(searched(Search(RANKED, estimate_us, 20), first)) == 20


def test_with_no_correct_candidate_the_seed_decides_where_to_look():
    def tried(seed):
        return list(searched(Search(RANKED, estimate_us, 12, seed=seed), (), lambda c: Trial(c, "wrong")))

    assert tried(1) == tried(1) != tried(2)
