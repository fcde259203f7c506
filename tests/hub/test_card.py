import html
import json
import re
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from stable_baselines3 import PPO

from sb3_hybrid import HybridActionWrapper, HybridPPO, push_to_hub
from sb3_hybrid.hub.restoring import restore_model
from tests.agent.cases import NESTED, PLATFORM, VECTOR, MaskedToy, Toy, make_model, save, wrapped
from tests.random_spaces import TANGLED, RefereedEnv

AWKWARD = "a|b `c` ``` <img src=x> [link](http://x) \\| **d** $$e$$ &amp; 'f\"\n---\n# g: {h}"


def card_of(folder):
    return ModelCard((folder / "README.md").read_text(encoding="utf-8"))


def snippet_of(card):
    (block,) = [token for token in MarkdownIt().parse(card.text) if token.type == "fence"]
    return block.content


@pytest.fixture
def register(monkeypatch):
    def register(env_id, entry_point):
        spec = gym.envs.registration.EnvSpec(env_id, entry_point, disable_env_checker=True)
        monkeypatch.setitem(gym.registry, env_id, spec)
        return partial(gym.make, env_id)

    return register


def test_metadata_and_tables(tmp_path):
    model = HybridPPO("HybridPolicy", Toy(active_when={"1": {"0": [2]}}), lambda left: left / 100, gamma=0.93)
    card = card_of(save(model, tmp_path, env_id="me/Toy-v0"))
    results = card.data.eval_results
    assert {each.metric_type: each.metric_value for each in results} == {
        "mean_reward": 3.0,
        "std_reward": 0.0,
        "success_rate": 0.5,
    }
    assert {(each.task_type, each.dataset_name) for each in results} == {("reinforcement-learning", "me/Toy-v0")}
    assert card.data.library_name == "sb3-hybrid" and "stable-baselines3" not in card.data.tags
    assert not re.search(r"pip install \W?sb3", card.text)
    assert "| `1` | `float32 (2,)` | `[0, 30]` | `0 = 2` |" in card.text
    assert "| `gamma` | `0.93` |" in card.text and "`a schedule from 0.01 to 0`" in card.text


def test_a_missing_success_rate_is_not_zero(model, tmp_path):
    card = card_of(save(model, tmp_path, success="no such key"))
    assert [each.metric_type for each in card.data.eval_results] == ["mean_reward", "std_reward"]
    assert "success rate" not in card.text and "| return |" in card.text


def test_the_snippet_runs_from_the_hub(hub, capsys):
    model = make_model(HybridPPO, gym.make(PLATFORM))
    push_to_hub(model, "someone/agent", eval_env=gym.make(PLATFORM), n_eval_episodes=1)
    exec(snippet_of(ModelCard(hub.repos["someone/agent"].files["README.md"].decode())), {})
    assert 0 <= float(capsys.readouterr().out) <= 1


def test_the_snippet_runs_with_masks_and_arguments(register, tmp_path, monkeypatch, capsys):
    make_env = partial(register("Masked-v0", lambda note: MaskedToy(NESTED)), note=AWKWARD, max_episode_steps=2)
    folder = save(make_model(PPO, wrapped(make_env, ["0"])), tmp_path / "repo", eval_env=make_env())
    monkeypatch.chdir(folder)
    namespace = {}
    exec(snippet_of(card_of(folder)), namespace)
    assert capsys.readouterr().out == "2.0\n" and namespace["env"].spec.kwargs == {"note": AWKWARD}


def test_the_snippet_does_not_pretend_to_make_another_env(register, model, tmp_path):
    make_env = register("Toy-v0", lambda **kwargs: Toy())
    for env, hint in [
        (Toy(), ""),
        (gym.wrappers.TransformObservation(make_env(), abs, VECTOR), ", with its own TransformObservation"),
        (make_env(level=str(tmp_path / "level.txt")), ", with its own level"),
    ]:
        snippet = snippet_of(card_of(save(model, tmp_path / "repo", eval_env=env)))
        assert f"env = make_env()  # build the env as in training{hint}\n" in snippet


def test_users_text_stays_text(tmp_path):
    def render(text):
        env = Toy(VECTOR, spaces.Dict({text: spaces.Discrete(2), "z": spaces.Box(0, 1)}), {"z": {text: [1]}})
        model = make_model(HybridPPO, env, option_prior={text: [1, 2]})
        card = card_of(save(model, tmp_path, eval_env=env, env_id=text, description=text))
        return card, MarkdownIt().enable(["table", "strikethrough"]).render(card.text)

    (plain, plain_page), (card, page) = render("plain"), render(AWKWARD)
    assert re.findall(r"<\w+", page) == re.findall(r"<\w+", plain_page)
    spelled_out = AWKWARD.replace("\n", "\\n")
    assert f"<td><code>{spelled_out}</code></td>" in html.unescape(page)
    assert f"<p>{' '.join(AWKWARD.split())}</p>" in html.unescape(page)
    assert card.data.to_dict().keys() == plain.data.to_dict().keys()
    assert card.data.eval_results[0].dataset_name == spelled_out
    assert re.fullmatch(r"[\w.-]+", card.data.eval_results[0].dataset_type)


class Metered(Toy):
    def step(self, action):
        *step, info = super().step(action)
        return *step, info | {"energy": 2.0, AWKWARD: self.n_steps, "missed": self.n_steps == 1}


def test_metrics_and_costs_are_in_the_card_and_the_results(model, tmp_path):
    model.cost_limits = {"missed": 4}
    card = card_of(save(model, tmp_path, eval_env=Metered(), metrics={"energy": "sum", AWKWARD: "max"}))
    assert "| `energy`, episode total | 6.00 +/- 0.00 |" in card.text and "1.00 +/- 0.00 (limit: 4) |" in card.text
    assert "<img" not in MarkdownIt().enable("table").render(card.text)
    assert [each.metric_value for each in card.data.eval_results[3:]] == [6, 3, 1]
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["metrics"]["energy"]["mean"] == 6 and results["metric_reductions"][AWKWARD] == "max"
    assert results["cost_limits"] == {"missed": 4}
    with pytest.raises(ValueError, match=r"'enrgy'.*'energy'"):
        save(model, tmp_path, eval_env=Metered(), metrics=["enrgy"])


def test_observations_are_described(tmp_path):
    model = make_model(HybridPPO, wrapped(partial(Toy, NESTED)))
    model.observation_range = {"0": (np.array([-1, 0.5]), np.array([2, 4.0]))}
    text = card_of(save(model, tmp_path, eval_env=Toy(NESTED))).text
    assert "| `0` | `(2,)` | `float64` | `[-5, 5]` | `[-1, 4]` |" in text
    assert "| `0[1]` |  |  | `[-5, 5]` | `[0.5, 4]` |" in text
    assert "| `1` | `()` | `int64` | `[4, 6]` |  |" in text


class MasksInInfo(gym.Wrapper):
    def __init__(self):
        self.game = RefereedEnv(TANGLED)
        super().__init__(Toy(self.game.observation_space, self.game.action_space, self.game.active_when))
        self.drawn_after, self.sums_to, self.action_bounds = (
            self.game.drawn_after,
            self.game.sums_to,
            self.game.action_bounds,
        )

    def reset(self, **kwargs):
        return self.game.reset(**kwargs)[0], {"action_mask": self.game.action_masks()}

    def step(self, action):
        return *self.game.step(action)[:4], {"action_mask": self.game.action_masks()}


def test_the_snippet_runs_with_bounds_and_masks_in_info(tmp_path, monkeypatch):
    model = make_model(PPO, HybridActionWrapper(MasksInInfo(), masks="info"))
    monkeypatch.chdir(save(model, tmp_path, eval_env=MasksInInfo()))
    names = {"make_env": MasksInInfo}
    exec(snippet_of(card_of(tmp_path)), names)
    assert len(names["env"].game.actions) == 3
    assert restore_model(tmp_path, MasksInInfo()).observation_space == model.observation_space
