"""The vector filters, against separate filters on the same environments."""

import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from safe_rl_gym import ModelMismatchWarning, ProblemError, SafeMPC, SafetyFilter, VectorSafetyFilter
from safe_rl_gym.callbacks import SafetyLogger
from safe_rl_gym.vec_env import VecSafetyFilter
from tests.plants import built_in, cart_problem, drive, full_ahead, toy
from tests.test_context import make, walled
from tests.test_discrete import cartpole_problem

KEYS = ("applied_action", "proposed_action", "intervened", "invalid_action", "safety_status", "task_reward")


def makers(name, count):
    return [partial(built_in, name, max_episode_steps=9 + index) for index in range(count)]


def filtered(make):
    return lambda: SafetyFilter(make())


def actions_for(space, count, steps):
    actions = np.random.default_rng(0).uniform(space.low, space.high, (steps, count, *space.shape))
    actions[3, 0], actions[4, 1] = np.nan, 7
    return actions


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("name", "threads"), [("ConstrainedCartPole", 1), ("HazardRobot", 2)])
def test_it_equals_separate_filters(name, threads, mode):
    envs = VectorSafetyFilter(SyncVectorEnv(makers(name, 8), autoreset_mode=mode), threads=threads)
    separate = SyncVectorEnv([filtered(make) for make in makers(name, 8)], autoreset_mode=mode)
    np.testing.assert_array_equal(envs.reset(seed=1)[0], separate.reset(seed=1)[0])
    for actions in actions_for(envs.single_action_space, 8, 40):
        (*ours, infos), (*theirs, expected) = envs.step(actions), separate.step(actions)
        for found, wanted in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(found, wanted)
        for found, wanted in [(infos, expected), (infos.get("final_info"), expected.get("final_info"))]:
            for key in KEYS if wanted and "intervened" in wanted else ():
                mask = wanted[f"_{key}"]
                np.testing.assert_array_equal(found[key][mask], wanted[key][mask])
                assert (found[f"_{key}"] == mask).all() or mode is AutoresetMode.SAME_STEP
        if mode is AutoresetMode.DISABLED and (ended := ours[2] | ours[3]).any():
            for each in (envs, separate):
                each.reset(options={"reset_mask": ended})
    assert envs.core.learner.samples == sum(each.core.learner.samples for each in separate.envs) > 250


@pytest.mark.parametrize("name", ["ConstrainedCartPole", "TrackingQuadrotor"])
def test_the_stable_baselines3_one_equals_separate_filters(name):
    envs, separate = (
        VecSafetyFilter(DummyVecEnv(makers(name, 3))),
        DummyVecEnv([filtered(m) for m in makers(name, 3)]),
    )
    for each in (envs, separate):
        each.seed(1)
        each.reset()
    for actions in actions_for(envs.action_space, 3, 25):
        ours, theirs = envs.step(actions), separate.step(actions)
        np.testing.assert_array_equal(ours[0], theirs[0])
        np.testing.assert_allclose(ours[1], theirs[1], atol=1e-6)
        for found, wanted in zip(ours[3], theirs[3], strict=True):
            np.testing.assert_equal(
                {key: found[key] for key in KEYS[:-1]}, {key: wanted[key] for key in KEYS[:-1]}
            )


def test_one_wrong_plant_among_256_is_named_and_spoils_no_other():
    envs = VectorSafetyFilter(
        SyncVectorEnv([partial(toy, mass=2.5 if i == 171 else 1.1) for i in range(256)])
    )
    envs.reset(seed=0)
    with pytest.warns(ModelMismatchWarning, match="Environment 171: ") as caught:
        for step in range(8):
            infos = envs.step(np.full((256, 1), (-1) ** step))[-1]
    assert len(caught) == 1 and envs.advice.startswith("Environment 171: ")
    assert np.flatnonzero(infos["model_mismatch"]).tolist() == [171]
    assert np.flatnonzero(infos["safety_status"] == "uncertified").tolist() == [171]


def test_environments_in_other_processes_need_no_problem():
    make = partial(gym.make, "safe_rl_gym:ConstrainedPendulum-v0")
    for envs in (
        VectorSafetyFilter(AsyncVectorEnv([make] * 2)),
        VecSafetyFilter(SubprocVecEnv([make] * 2, "fork")),
    ):
        envs.reset()
        assert not any(envs.step(np.ones((2, 1)))[2].any() for _ in range(30))
        envs.close()


def test_gymnasiums_own_vector_cartpole_is_masked_through_its_resets():
    inner = gym.make_vec("CartPole-v1", 4, "vector_entry_point", max_episode_steps=30)
    envs = VectorSafetyFilter(inner, cartpole_problem())
    envs.reset(seed=0)
    for _ in range(70):
        *_, terminated, _, infos = envs.step(envs.action_masks()[:, 1].astype(int))
        assert not terminated.any() and not np.any(infos.get("intervened"))


@pytest.mark.parametrize(
    ("kind", "batch"), [(VectorSafetyFilter, SyncVectorEnv), (VecSafetyFilter, DummyVecEnv)]
)
def test_models_move_between_files_of_every_kind(kind, batch, tmp_path):
    envs, path = kind(batch([built_in] * 2), penalty=0.5), tmp_path / "filter.npz"
    envs.reset()
    for actions in actions_for(built_in().action_space, 2, 30):
        envs.step(actions)
    envs.save(path)
    loaded = kind.load(path, batch([built_in] * 4), threads=2)
    assert len(kind.load(path, batch([built_in])).core.learner.tracks) == 1
    assert loaded.penalty == 0.5 and loaded.parameter_ranges == envs.parameter_ranges
    tracks = loaded.core.learner.tracks
    assert (tracks[3].learned == tracks[0].learned).all() and (tracks[1].learned != tracks[0].learned).any()
    assert SafeMPC.load(path, built_in()).parameter_ranges == envs.parameter_ranges
    assert (SafetyFilter.load(path, built_in()).core.learner.tracks[0].learned == tracks[0].learned).all()


def test_ppo_trains_through_it_and_is_logged():
    logger = SafetyLogger()
    model = PPO(
        "MlpPolicy", VecNormalize(VecSafetyFilter(DummyVecEnv([built_in] * 2))), n_steps=64, n_epochs=1
    )
    model.learn(128, callback=logger)
    assert logger.counts == {"violations": 0, "model_mismatches": 0} and logger._filtered_steps == 128


def test_a_bad_batch_changes_nothing():
    envs = VectorSafetyFilter(SyncVectorEnv([toy] * 2))
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(np.zeros((2, 1)))
    envs.reset()
    twin = copy.deepcopy(envs)
    for bad in (np.zeros((3, 1)), np.zeros((2, 2)), 0.5):
        with pytest.raises(ValueError, match="action"):
            envs.step(bad)
    np.testing.assert_array_equal(envs.step(np.ones((2, 1)))[0], twin.step(np.ones((2, 1)))[0])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: VectorSafetyFilter(toy()), TypeError, "One environment takes SafetyFilter"),
        (lambda: VecSafetyFilter(SyncVectorEnv([toy])), TypeError, "takes VectorSafetyFilter"),
        (lambda: VectorSafetyFilter(SyncVectorEnv([toy]), threads=0), ValueError, "threads must be"),
        (
            lambda: VectorSafetyFilter(
                SyncVectorEnv([built_in, partial(built_in, "KollerCartPole")], observation_mode="different")
            ),
            ProblemError,
            "environment 1 has another problem",
        ),
        (lambda: VecSafetyFilter(VecNormalize(DummyVecEnv([toy]))), ProblemError, "VecNormalize changes obs"),
        (
            lambda: VectorSafetyFilter(gym.wrappers.vector.NormalizeObservation(SyncVectorEnv([toy]))),
            ProblemError,
            "NormalizeObservation changes",
        ),
        (
            lambda: VectorSafetyFilter(SyncVectorEnv([toy, lambda: gym.wrappers.StickyAction(toy(), 0.5)])),
            ProblemError,
            "StickyAction changes actions",
        ),
    ],
)
def test_what_does_not_fit_is_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_each_environment_watches_the_model_that_it_takes_over(tmp_path):
    problem = cart_problem(parameters_change="never")
    drive(env := SafetyFilter(toy(problem, mass=0.8)), full_ahead)
    env.save(tmp_path / "filter")
    envs = VectorSafetyFilter.load(tmp_path / "filter", SyncVectorEnv([partial(toy, problem, mass=1.2)] * 2))
    envs.learning = False
    envs.reset()
    assert [envs.step(np.ones((2, 1)))[-1] for _ in range(4)][-1]["model_mismatch"].all()


def test_the_keys_are_there_when_all_environments_reset_together():
    envs = VectorSafetyFilter(SyncVectorEnv([partial(built_in, max_episode_steps=1)] * 2))
    envs.reset()
    infos = [envs.step(np.ones((2, 1)))[-1] for _ in range(2)][-1]
    assert infos["applied_action"].shape == (2, 1) and not (infos["intervened"] | infos["_intervened"]).any()


def test_a_vec_envs_own_calls_reach_the_filter():
    envs = VecSafetyFilter(DummyVecEnv([lambda: make(walled())] * 2))
    envs.set_attr("learning", False)
    envs.env_method("set_context", wall=0.3, indices=1)
    envs.reset()
    furthest = np.max([envs.step(np.ones((2, 1)))[0][:, 0] for _ in range(40)], axis=0)
    assert furthest[1] <= 0.3 < furthest[0] and envs.core.learner.samples == 0


@pytest.mark.parametrize(
    ("kind", "batch"),
    [(VectorSafetyFilter, AsyncVectorEnv), (VecSafetyFilter, partial(SubprocVecEnv, start_method="fork"))],
)
def test_a_wrapper_in_another_process_is_refused(kind, batch):
    envs = batch([built_in, lambda: gym.wrappers.TransformAction(built_in(), np.negative, None)])
    with pytest.raises(ProblemError, match="changes actions"):
        kind(envs)
    envs.close()
