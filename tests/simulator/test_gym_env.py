import numpy as np
import pytest

gymnasium = pytest.importorskip("gymnasium")

ENV_ID = "cloning.simulator.gym_env:cloning/Drive-v0"


@pytest.mark.filterwarnings("error")
def test_env_passes_the_gymnasium_checker():
    from gymnasium.utils.env_checker import check_env

    check_env(gymnasium.make(ENV_ID, render_mode="rgb_array").unwrapped)


def test_env_rewards_progress_and_terminates_on_a_departure():
    env = gymnasium.make(ENV_ID)
    _, info = env.reset(options={"start_m": 550})
    for _ in range(60):
        observation, reward, terminated, _, info = env.step(np.array([info["expert_steering"], 1], np.float32))
        assert reward > 0
        assert not terminated
        assert observation in env.observation_space
    while not terminated:
        _, reward, terminated, _, _ = env.step(np.ones(2, np.float32))
    assert reward < 0


def test_env_derives_the_random_track_from_the_seed():
    env = gymnasium.make(ENV_ID, track="random")
    track_names = [env.reset(seed=seed)[1]["track"] for seed in (1, 1, 2)]
    assert track_names[0] == track_names[1] != track_names[2]
