from pathlib import Path

import pytest
import rl_zoo3
import rl_zoo3.train

from sb3_hybrid import HybridPPO, HybridReplayBuffer, HybridRolloutBuffer, HybridSAC
from sb3_hybrid.zoo.config import read_configs
from sb3_hybrid.zoo.config_checks import build_objects, check_config
from sb3_hybrid.zoo.registry import algorithm_class
from tests.zoo.helpers import TEXT, load_config


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("  learning_rat: 0.1", "no setting 'learning_rat'. Did you mean 'learning_rate'"),
        ("  normalise: true", "Did you mean 'normalize'"),
        ("  policy_kwargs: {log_std_int: 0}", "Did you mean 'log_std_init'"),
        ("  policy_kwargs: {log_std_init: low}", "log_std_init is 'low'. Give a number"),
        ("  gae_lambda: 0,95", "gae_lambda is '0,95'. Give a number"),
        ("  gae_lambda: lin_0.9", "gae_lambda is 'lin_0.9'. Give a number"),
        ("  gae_lambda: 99.5", "gae_lambda is 99.5. Give a number from 0 to 1"),
        ("  learning_rate: lin_-0.1", "learning_rate is a schedule that starts at -0.1"),
        ("  batch_size: 2.5", "Give a whole number"),
        ("  batch_size:", "batch_size is None"),
        ("  n_envs: 0", "at least 1"),
        ("  separate_clipping: 'no way'", "true or false"),
        ("  ent_coef_discrete: lin_fast", "lin_START"),
        ("  ent_coef_discrete: linear_0.1", "or a schedule: lin_0.5"),
        ("  metrics: {energy: median}", "here: metrics: 'median'"),
        ("  normalize_in_model: 2", "true or false"),
        ("  seed: 3", "use --seed"),
        ("  gamma: 0.5", "line 6: 'gamma' is set twice"),
        ("\tn_envs: 2", "line 6: .* spaces, not tabs"),
    ],
)
def test_mistakes_are_named(tmp_path, line, message):
    with pytest.raises(ValueError, match=message):
        load_config(tmp_path, TEXT + line)


def test_schedules_and_buffers(tmp_path):
    lines = "  critic_learning_rate: lin_1e-3\n  ent_coef_discrete: lin_0.2_0.1\n  ent_coef_continuous: lin_1_0_0.5\n"
    objects = build_objects(load_config(tmp_path, TEXT + lines + "  rollout_buffer_class: HybridRolloutBuffer"))
    assert objects.pop("rollout_buffer_class") is HybridRolloutBuffer
    values = {key: [schedule(left) for left in (1, 0.75, 0, -0.01)] for key, schedule in objects.items()}
    assert values == {
        "critic_learning_rate": pytest.approx([1e-3, 7.5e-4, 0, 0]),
        "ent_coef_discrete": pytest.approx([0.2, 0.175, 0.1, 0.1]),
        "ent_coef_continuous": pytest.approx([1, 0.5, 0, 0]),
    }
    sac = load_config(
        tmp_path, TEXT + "  ent_coef: auto_0.5\n  replay_buffer_class: sb3_hybrid.HybridReplayBuffer", HybridSAC
    )
    assert build_objects(sac) == {"replay_buffer_class": HybridReplayBuffer}
    with pytest.raises(ValueError, match="no class 'Buffer'"):
        build_objects({"replay_buffer_class": "Buffer"})


def test_a_preset_implies_the_policy_and_the_number_of_envs():
    config = {"preset": "auto", "n_timesteps": 5}
    checked = check_config(config, HybridPPO, "")
    assert checked["policy"] == "HybridPolicy" and checked["n_envs"] > 1
    assert check_config(config | {"n_envs": 3}, HybridSAC, "")["n_envs"] == 3
    with pytest.raises(ValueError, match="PDQN has no preset"):
        check_config(config, algorithm_class("pdqn"), "")


@pytest.mark.slow
def test_the_zoos_own_configs_pass_our_checks():
    for path in Path(rl_zoo3.__file__).with_name("hyperparams").glob("*.yml"):
        if path.stem in rl_zoo3.ALGOS:
            for env_id, config in read_configs(path).items():
                if (path.stem, config["policy"]) != ("ppo_lstm", "MlpPolicy"):  # that entry cannot train
                    build_objects(check_config(config, algorithm_class(path.stem), f"{path.name} {env_id}"))
