"""A game as it comes, against the SuperSuit route, on mpe2's games: python benchmarks/teams.py"""

import harness  # isort: skip

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import supersuit
from mpe2 import simple_speaker_listener_v4, simple_spread_v4

from sb3_hybrid import HybridPPO, evaluate


def toward(offset: np.ndarray, velocity: np.ndarray) -> int:
    """The push that leads to a point, allowing for the distance that it takes to stop."""
    x, y = offset - 0.3 * velocity
    return 0 if max(abs(x), abs(y)) < 0.05 else 1 + (x > 0) if abs(x) > abs(y) else 3 + (y > 0)


def own_landmarks(game: Any, seen: dict[str, np.ndarray]) -> dict[str, int]:
    """Agent i goes to landmark i."""
    return {agent: toward(own[4 + 2 * i : 6 + 2 * i], own[:2]) for i, (agent, own) in enumerate(seen.items())}


def says_the_goal(game: Any, seen: dict[str, np.ndarray]) -> dict[str, int]:
    own, heard = seen["listener_0"], int(seen["listener_0"][8:].argmax())
    move = toward(own[2 + 2 * heard : 4 + 2 * heard], own[:2]) if own[8:].any() else 0
    return {"speaker_0": int(seen["speaker_0"].argmax()), "listener_0": move}


GAMES = {
    "simple_spread": (simple_spread_v4.parallel_env, own_landmarks),
    "simple_speaker_listener": (simple_speaker_listener_v4.parallel_env, says_the_goal),
}


def padded(make_game: Callable[[], Any]) -> Any:
    return supersuit.pad_action_space_v0(supersuit.pad_observations_v0(make_game()))


def through_supersuit(game: Any, copies: int) -> Any:
    return supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(game), copies, 0, "stable_baselines3")


def row(name: str, options: argparse.Namespace) -> list[Any]:
    make_game, rule = GAMES[name]
    n_agents = len(make_game().possible_agents)

    def score(agent: Any, make: Callable[[], Any] = make_game) -> str:
        return f"{evaluate(agent, make, options.episodes, seed=2027, warn=False).returns.mean:.1f}"

    ours, theirs = [], []
    for seed in options.seeds:
        ours.append(score(HybridPPO("HybridPolicy", make_game, preset="auto", seed=seed).learn(options.steps)))
        model = HybridPPO("HybridPolicy", through_supersuit(padded(make_game), 8), preset="auto", seed=seed)
        model.learn(options.steps * n_agents)  # there, each agent's step counts

        def as_rule(game: Any, seen: dict[str, np.ndarray], model: Any = model) -> dict[str, Any]:
            return dict(zip(seen, model.predict(np.array(list(seen.values())), deterministic=True)[0], strict=True))

        theirs.append(score(as_rule, partial(padded, make_game)))
    return [name, f"{options.steps:,}", score("random"), score(rule), "; ".join(theirs), "; ".join(ours)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=list(GAMES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=200_000, help="steps of the game")
    parser.add_argument("--episodes", type=int, default=200)
    options = parser.parse_args()
    header = ["game", "steps", "random", "rule", "SuperSuit, by seed", "as it comes, by seed"]
    harness.print_table("The sum of all agents' returns", header, (row(name, options) for name in options.games))
