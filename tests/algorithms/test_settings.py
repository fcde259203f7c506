"""Settings outside their range, the choice of device, the warning about autograd, and copies of a model."""

import copy
import warnings

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.utils import LinearSchedule
from torch import nn

from sb3_hybrid import HybridPPO, HybridSAC, HybridTD3, load_from_hub, save_for_hub
from sb3_hybrid.fast import devices, support
from sb3_hybrid.hub.restoring import restore_model
from tests.algorithms.helpers import OURS, weights
from tests.toy_envs import CueEnv, MaskedEnv, PictureEnv

TINY = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 0}


def never_built():
    raise AssertionError("the env was built first")


@pytest.mark.parametrize("algorithm", [HybridPPO, *OURS])
@pytest.mark.parametrize(
    ("name", "value"),
    [("gamma", 99.5), ("gamma", np.nan), ("learning_rate", -1e-3), ("batch_size", 0), ("n_steps", 2.5)],
)
def test_a_setting_outside_its_range_is_refused_before_any_env_is_built(algorithm, name, value):
    for preset in ({}, {"preset": "auto"}) if hasattr(algorithm, "preset_n_envs") else ({},):
        with pytest.raises(ValueError, match=f"{name} is {value}. Give a"):
            algorithm("HybridPolicy", never_built, **{name: value}, **preset)


def test_schedules_loading_and_later_changes_are_checked_too(tmp_path):
    with pytest.raises(ValueError, match=r"clip_range is a schedule that starts at -0\.2"):
        HybridPPO("HybridPolicy", CueEnv(), clip_range=LinearSchedule(-0.2, 0, 1))
    model = HybridPPO("HybridPolicy", CueEnv(), gamma=np.float32(1), max_grad_norm=np.inf, **TINY)
    model.gae_lambda = 95
    with pytest.raises(ValueError, match="gae_lambda is 95"):
        model.learn(16)
    model.save(tmp_path / "model")
    assert HybridPPO.load(tmp_path / "model").gae_lambda == 95  # what was stored always opens
    with pytest.raises(ValueError, match="gamma is 2"):
        HybridPPO.load(tmp_path / "model", gamma=2)


@pytest.fixture
def gpu(monkeypatch):
    """A machine with a GPU, which torch's meta device stands in for."""
    monkeypatch.setattr(devices, "get_device", lambda name: th.device("meta" if name == "auto" else name))


@pytest.mark.filterwarnings("ignore:for .* copying from a non-meta")
@pytest.mark.parametrize("algorithm", [HybridPPO, HybridTD3])
def test_auto_keeps_the_engines_models_on_the_cpu_and_gives_others_the_gpu(gpu, algorithm, tmp_path):
    model = algorithm("HybridPolicy", CueEnv())
    model.save(tmp_path / "mlp")
    HybridTD3("HybridPolicy", PictureEnv(), device="cpu").save(tmp_path / "images")
    for each in model, algorithm.load(tmp_path / "mlp"):
        assert each.device.type == "cpu" and each.update_path == "fast"
    for each in (
        algorithm("HybridPolicy", PictureEnv()),
        algorithm("HybridPolicy", CueEnv(), force_autograd=True),
        algorithm("HybridPolicy", CueEnv(), policy_kwargs={"optimizer_class": th.optim.SGD}),
        HybridTD3.load(tmp_path / "images"),
    ):
        assert each.device.type == each.policy.device.type == "meta"


def test_auto_keeps_a_hub_agent_on_the_cpu(gpu, tmp_path):
    save_for_hub(HybridPPO("HybridPolicy", CueEnv()), tmp_path, eval_env=CueEnv(), n_eval_episodes=1)
    assert load_from_hub(tmp_path, device="auto").policy.device.type == "cpu"
    assert restore_model(tmp_path, CueEnv(), device="auto").update_path == "fast"


def test_normalising_on_mps_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r'float64.*device="cpu"'):
        HybridSAC("HybridPolicy", CueEnv(), preset="auto", device="mps")
    HybridPPO("HybridPolicy", CueEnv(), normalize=True).save(tmp_path / "model")
    with pytest.raises(ValueError, match="mps"):
        HybridPPO.load(tmp_path / "model", device="mps")


def warnings_of(model):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.learn(16).learn(16)
    return [str(each.message) for each in caught if "autograd" in str(each.message)]


def test_a_fallback_that_can_be_mended_warns_once_with_every_fix():
    settings = {"activation_fn": nn.GELU, "optimizer_kwargs": {"weight_decay": 0.1}}
    (message,) = warnings_of(HybridPPO("HybridPolicy", CueEnv(), policy_kwargs=settings, **TINY))
    assert "nn.Tanh or nn.ReLU" in message and "weight_decay out of" in message
    assert not warnings_of(HybridPPO("HybridPolicy", CueEnv(), policy_kwargs=settings, force_autograd=True, **TINY))
    assert not warnings_of(HybridPPO("HybridPolicy", PictureEnv(), policy_kwargs=settings, **TINY))
    on_a_gpu = HybridPPO("HybridPolicy", CueEnv()).policy.to("meta")
    assert support.unsupported_reason(on_a_gpu, ()).fix == 'Pass device="auto" or "cpu".'


@pytest.mark.parametrize(
    "build",
    [
        lambda: HybridPPO("HybridPolicy", MaskedEnv(), **TINY),
        lambda: HybridPPO("HybridPolicy", "sb3_hybrid/Platform-v0", preset="auto", seed=0),
        lambda: HybridSAC("HybridPolicy", CueEnv(), learning_starts=8, batch_size=8, seed=0),
    ],
)
def test_a_copy_of_an_untrained_model_learns_the_same_on_envs_of_its_own(build):
    model = build()
    twin, start = copy.deepcopy(model), weights(model.policy)
    for each in twin, model:
        assert (weights(each.policy) == start).all()
        each.set_random_seed(1)
        each.learn(16)
    assert (weights(twin.policy) == weights(model.policy)).all() and (weights(twin.policy) != start).any()
