import json
import pickle
import sys
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO, SAC

from sb3_hybrid import HybridPolicy, HybridPPO, evaluate, load_from_hub
from tests.sharing.cases import (
    PLATFORM,
    TWO_CHOICES,
    VECTOR,
    Doubler,
    MaskedToy,
    Toy,
    assert_same_action,
    make_model,
    save,
    wrapped,
)

SAMPLE = Path(__file__).parents[1] / "samples" / "sharing" / "v1"
OBSERVATION = np.float32([1, -2, 0.5])


def edit(folder, change):
    description = json.loads((folder / "agent.json").read_text())
    change(description)
    (folder / "agent.json").write_text(json.dumps(description))


@pytest.fixture
def no_unpickling(monkeypatch):
    def forbid():
        for module, name in [(pickle, "load"), (pickle, "loads"), (cloudpickle, "loads"), (th, "load")]:
            monkeypatch.setattr(module, name, lambda *args, **kwargs: pytest.fail("Something was unpickled"))

    return forbid


def test_a_repository_of_format_1_still_loads(no_unpickling):
    no_unpickling()
    masks = {"verb": [False, True, True], "target": [True, True, False, True]}
    action, state = load_from_hub(SAMPLE).predict(np.float32([10, 80, 40]), deterministic=True, action_masks=masks)
    assert state is None
    assert_same_action(action, {"power": np.float32([7.45936]), "target": np.int64(1), "verb": np.int64(0)})


def test_standard_options_need_no_pickle(tmp_path, no_unpickling):
    options = {"activation_fn": th.nn.SiLU, "net_arch": {"pi": (4,), "vf": [3]}, "option_prior": np.array([1, 2, 3])}
    model = make_model(HybridPPO, Toy(), optimizer_class=th.optim.SGD, share_features_extractor=False, **options)
    folder = save(model, tmp_path)
    no_unpickling()
    for trust in False, True:
        agent = load_from_hub(folder, trust_remote_code=trust)
        assert_same_action(*(each.predict(OBSERVATION, deterministic=True)[0] for each in (agent, model)))


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_gsde(algorithm, tmp_path):
    sizes = {"buffer_size": 8} if algorithm is SAC else {}
    model = algorithm("MlpPolicy", wrapped(Toy), use_sde=True, policy_kwargs={"net_arch": [4]}, seed=0, **sizes)
    expected = model.action_space.decode(model.predict(OBSERVATION, deterministic=True)[0])
    assert_same_action(load_from_hub(save(model, tmp_path)).predict(OBSERVATION, deterministic=True)[0], expected)


class OwnPolicy(HybridPolicy):
    pass


@pytest.mark.parametrize(
    ("name", "options"), [("Doubler", {"features_extractor_class": Doubler}), ("OwnPolicy", {"policy": OwnPolicy})]
)
def test_custom_code_needs_the_flag(name, options, tmp_path, no_unpickling):
    model = make_model(HybridPPO, Toy(), **options)
    with pytest.warns(UserWarning, match=name):
        folder = save(model, tmp_path)
    assert "trust_remote_code=True" in (folder / "README.md").read_text()
    agent = load_from_hub(folder, trust_remote_code=True)
    assert_same_action(*(each.predict(OBSERVATION, deterministic=True)[0] for each in (agent, model)))
    no_unpickling()
    with pytest.raises(ValueError, match=f"{name}.*trust_remote_code=True"):
        load_from_hub(folder)
    with pytest.raises(TypeError, match="True or False"):
        load_from_hub(folder, trust_remote_code="False")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(algorithm="this.Algorithm"), "does not know"),
        (lambda d: d["policy"].update(name="this.Policy"), "does not know"),
        (lambda d: d["policy"]["arguments"].update(activation_fn={"$class": "this.s"}), "does not know"),
        (lambda d: d["policy"]["arguments"].update(activation_fn="this.s"), "damaged"),
        (lambda d: d["policy"]["arguments"].update(net_arch=[9]), "size mismatch"),
        (lambda d: d.pop("observations"), "it has no 'observations'"),
        (lambda d: d.update(format_version="one"), "damaged"),
        (lambda d: d.update(format_version=2, layout=None), "newer format"),
        (lambda d: d["layout"].update(format_version=2), "newer format"),
    ],
)
def test_bad_description(model, tmp_path, change, message):
    edit(save(model, tmp_path), change)
    with pytest.raises(ValueError, match=message):
        load_from_hub(tmp_path)
    assert "this" not in sys.modules


def test_bad_files_and_folders(model, tmp_path, hub):
    with pytest.raises(FileNotFoundError, match=r"no agent\.json"):
        load_from_hub(tmp_path)
    save(model, tmp_path)
    for path in tmp_path / "missing", "./missing", tmp_path / "model.zip":
        with pytest.raises(FileNotFoundError, match="neither a folder nor a repository id"):
            load_from_hub(path)
    with pytest.raises(ValueError, match="no revisions"):
        load_from_hub(tmp_path, revision="main")
    for name in "model.safetensors", "agent.json":
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:100])
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            load_from_hub(tmp_path)
    assert hub.requests == []


def test_evaluate_takes_an_agent(tmp_path):
    model = make_model(HybridPPO, gym.make(PLATFORM))
    agent = load_from_hub(save(model, tmp_path, eval_env=gym.make(PLATFORM)))
    assert evaluate(agent, gym.make(PLATFORM), 3, seed=1) == evaluate(model, gym.make(PLATFORM), 3, seed=1)


def test_masks_are_required_and_honoured_when_sampling(tmp_path):
    agent = load_from_hub(save(make_model(PPO, wrapped(MaskedToy)), tmp_path, eval_env=MaskedToy()))
    masks = {"verb": [0, 0, 1], "target": [1, 0, 1, 0]}
    actions, _ = agent.predict(np.zeros((64, 3)), action_masks=[masks] * 64)
    assert {(action["verb"], action["target"]) for action in actions} == {(1, 0), (1, 2)}
    for given, message in [(None, "trained with masks"), ({"verb": [0, 0, 0]}, "no legal"), ({"verb": [1]}, "length")]:
        with pytest.raises(ValueError, match=message):
            agent.predict(OBSERVATION, action_masks=given)
    with pytest.raises(ValueError, match="list of 2"):
        agent.predict(np.zeros((2, 3)), action_masks=masks)


class MaskInObservation(Toy):
    def __init__(self):
        mask = gym.spaces.Box(1, 1, (7,))
        super().__init__(gym.spaces.Dict(x=VECTOR, action_mask=mask), TWO_CHOICES)


def test_a_mask_in_the_observation(tmp_path):
    agent = load_from_hub(save(make_model(HybridPPO, MaskInObservation()), tmp_path, eval_env=MaskInObservation()))
    action, _ = agent.predict({"x": OBSERVATION, "action_mask": np.float32([0, 0, 0, 1, 1, 0, 0])})
    assert (action["target"], action["verb"]) == (3, -1)


def test_predict_refuses_what_does_not_fit(model, tmp_path):
    agent = load_from_hub(save(model, tmp_path))
    for observation in Toy().reset(), np.zeros(4), {"a": 1}, None:
        with pytest.raises(ValueError, match="does not fit"):
            agent.predict(observation)
    with pytest.raises(ValueError, match="without masks"):
        agent.predict(OBSERVATION, action_masks=[1, 0, 0])
