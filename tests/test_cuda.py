"""Training on a GPU, and taking the model off it."""

import numpy as np
import pytest
import torch as th

from examples.envs import offloading, power_budget
from sb3_hybrid import PDQN, HybridDDPG, HybridPPO, HybridSAC, HybridTD3, evaluate, explain, export_onnx, pretrain
from tests.algorithms.helpers import make
from tests.random_spaces import TANGLED, RefereedEnv
from tests.toy_envs import CueEnv, PictureEnv

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(("algorithm", "budget"), [(HybridPPO, 20_000), (HybridSAC, 4_000)])
def test_the_preset_learns_and_the_model_loads_on_the_cpu(algorithm, budget, tmp_path):
    model = algorithm("HybridPolicy", CueEnv, preset="auto", device="cuda", seed=0).learn(budget)
    assert "cuda" in model.update_path
    model.save(tmp_path / "model")
    for each in model, algorithm.load(tmp_path / "model", device="cpu"):
        assert evaluate(each, CueEnv(), 20, seed=1).success_rate == 1
        assert explain(each, np.float32([1, 0, 0, 0.6])).action[0] == 0


@pytest.mark.parametrize("algorithm", [HybridPPO, HybridSAC, HybridTD3, HybridDDPG, PDQN])
@pytest.mark.parametrize("make_env", [lambda: RefereedEnv(TANGLED), lambda: PictureEnv(36, in_dict=True)])
def test_constraints_and_images_train(algorithm, make_env):
    sizes = {"n_steps": 32} if algorithm is HybridPPO else {"learning_starts": 20, "buffer_size": 100}
    model = algorithm("HybridPolicy", make_env(), normalize=True, batch_size=16, device="cuda", **sizes).learn(32)
    assert model._n_updates and evaluate(model, make_env(), 3, warn=False).n_episodes == 3


@pytest.mark.parametrize("algorithm", [HybridPPO, HybridSAC])
def test_a_rule_teaches(algorithm):
    def rule(env, observation):
        return int(observation[:3].argmax()), tuple(box.low for box in env.action_space[1])

    model = pretrain(algorithm("HybridPolicy", CueEnv(), normalize=True, device="cuda", seed=0), rule, 100)
    assert model.predict(np.float32([0, 0, 1, 0.6]), deterministic=True)[0][0] == 2


def test_export_leaves_the_model_on_the_gpu(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model = make(HybridSAC, CueEnv(), normalize=True, device="cuda").learn(30)
    observation = np.float32([1, 0, 0, 0.6])
    session = runtime.InferenceSession(export_onnx(model, tmp_path / "policy.onnx"))
    choice, *_ = session.run(None, {"observation": observation[None]})
    assert choice[0] == model.predict(observation, deterministic=True)[0][0]
    assert model.policy.device.type == "cuda"


@pytest.mark.filterwarnings("ignore:The limit")
@pytest.mark.parametrize("algorithm", [HybridPPO, HybridSAC])
@pytest.mark.parametrize("make_env", [power_budget.PowerBudget, offloading.Offloading])
def test_entities_and_trials_run(algorithm, make_env):
    limits = {"missed": 0.1} if make_env is offloading.Offloading else None
    model = algorithm("HybridPolicy", make_env(), preset="auto", cost_limits=limits, trial_share=0.5, device="cuda")
    assert np.isfinite(evaluate(model.learn(600), make_env(), 2, warn=False).returns.mean)
    assert "trial/return" in model.logger.name_to_value
