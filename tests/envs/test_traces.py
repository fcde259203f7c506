"""Replay recordings of the original implementations, where they are at hand."""

import json
from pathlib import Path

import pytest

from sb3_hybrid.envs import goal, platform
from tests.envs.helpers import action, make

TRACES = Path(__file__).resolve().parents[3] / "shared" / "tasks" / "traces"


@pytest.mark.skipif(not TRACES.is_dir(), reason="the recordings are not part of the repository")
@pytest.mark.parametrize("name", ["platform", "moving", "sliding", "goal", "hard-goal", "catch-point", "hard-move"])
def test_replays_the_original(name, monkeypatch):
    for number, episode in enumerate(json.loads((TRACES / f"{name}.json").read_text())["episodes"]):
        env = make(name.title().replace("-", "") + str(episode["init"].get("n", "")))
        draws = []
        for module in (platform, goal):
            noise = (lambda rng, draws=draws: draws.pop(0)) if episode.get("noise") else (lambda rng: 0.0)
            monkeypatch.setattr(module, "draw_noise", noise)

        obs, _ = env.reset(options=episode["init"])
        assert obs.tolist() == pytest.approx(episode["obs0"], abs=1e-5)
        for t, (choice, own) in enumerate(zip(episode["k"], episode["params"], strict=True)):
            where = f"episode {number} {episode['tags']}, step {t}"
            if episode.get("noise"):
                draws += episode["noise"][t]
            obs, reward, terminated, truncated, info = env.step(action(env, choice, *own))
            assert [*obs.tolist(), reward] == pytest.approx([*episode["obs"][t], episode["reward"][t]], abs=1e-5), where
            assert (1 if terminated else 2 if truncated else 0) == episode["done"][t], where
            assert info.get("ticks") == (episode["ticks"][t] if "ticks" in episode else None), where
            assert obs in env.observation_space, where
            assert not draws, where
        assert info["is_success"] is episode["success"], where
