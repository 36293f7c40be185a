import pytest

from benchmarks.common import make, play, references
from benchmarks.hostile import POLICIES, attack
from benchmarks.plants import UNSEEN
from safe_rl_gym import SafeMPC, SafetyFilter


@pytest.mark.parametrize("task", UNSEEN)
def test_a_plant_works_with_the_defaults(task):
    (env, problem), (optimum, still) = make(task), references(task)
    counts, _ = play(env, problem, SafeMPC(env, problem, seed=0), seed=0)
    assert counts["violations"] == counts["mismatch"] == 0
    assert still - counts["cost"] >= 0.85 * (still - optimum)
    for policy in POLICIES:
        assert attack(SafetyFilter(env, problem), problem, policy, 100, seed=0)["violations"] == 0
