"""What a space declares may be written in a config."""

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec

from sb3_hybrid import HybridActionWrapper, HybridPPO, evaluate
from tests.algorithms.test_relations import Matching
from tests.zoo.helpers import TINY_PPO, train


class Undeclared(Matching):
    entities = all_different = None


@pytest.mark.usefixtures("no_plots")
def test_a_config_that_declares_pairs_trains_a_model_for_any_size(tmp_path, monkeypatch):
    monkeypatch.setitem(gym.registry, "Matching-v0", EnvSpec("Matching-v0", Undeclared))
    declared = {"entities": Matching.entities, "all_different": [""]}
    config = TINY_PPO | {"env_wrapper": [{"sb3_hybrid.HybridActionWrapper": declared}]}
    model = HybridPPO.load(train(tmp_path, config, "--env", "Matching-v0") / "Matching-v0.zip")
    assert model._n_updates and model.action_space == HybridActionWrapper(Matching()).action_space
    assert evaluate(model.policy, HybridActionWrapper(Undeclared(7), **declared), 2).n_episodes == 2
