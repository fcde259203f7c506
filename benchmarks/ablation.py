"""What each part of a preset adds: python benchmarks/ablation.py HybridPPO"""

import argparse
from functools import partial
from typing import Any

import harness
from problems import PROBLEMS

import sb3_hybrid
from sb3_hybrid import evaluate

BY_SUCCESS = ("CatchPoint", "Platform", "Goal", "Moving", "Sliding")
ENVS: dict[str, Any] = {name: problem.make_env for name, problem in PROBLEMS.items()}
ENVS |= {name: f"sb3_hybrid/{name}-v0" for name in BY_SUCCESS} | {"Pendulum": "Pendulum-v1"}

STEPS = {
    "HybridPPO": {
        "Microgrid": 300_000,
        "Inventory": 300_000,
        "DualSourcing": 100_000,
        "SupplyChain": 100_000,
        "Tanks": 200_000,
        "Acrobot": 200_000,
        "MountainCar": 200_000,
        "CatchPoint": 30_000,
        "Goal": 1_000_000,
        "Moving": 500_000,
        "Sliding": 3_000_000,
    },
    "HybridSAC": {
        "Offloading": 30_000,
        "Inventory": 30_000,
        "DualSourcing": 100_000,
        "Pendulum": 10_000,
        "Platform": 30_000,
        "CatchPoint": 30_000,
        "Goal": 300_000,
        "Moving": 200_000,
    },
}
# The arguments that take each part out
WITHOUT: dict[str, dict[str, dict[str, Any]]] = {
    "HybridPPO": {
        "nothing": {},
        "normalising": {"normalize": False},
        "shared seeds": {"episodes_per_seed": 1},
        "a measured lambda": {"gae_lambda": 0.7},
        "a running scale": {"normalize_advantage": True},
        "a measured start": {"policy_kwargs": {"start_near_zero": 0}},
        "trials": {"trial_share": 0},
        "the KL penalty": {"kl_coef": None},
        "steered entropy": {"ent_coef_discrete": 0.01},
        "its offset": {"ent_coef_offset": 0},
        "the parameters' entropy": {"ent_coef_continuous": 0},
        "held choices": {"choice_noise_steps": 1},
        "held parameters": {"parameter_noise_steps": 1},
        "the bounds' penalty": {"bounds_coef": 0},
        "noise by state": {"policy_kwargs": {"state_dependent_std": False}},
        "a quiet start": {"policy_kwargs": {"log_std_init": -0.7}},
    },
    "HybridSAC": {
        "nothing": {},
        "shared seeds": {"episodes_per_seed": 1},
        "the reward head": {"policy_kwargs": {"reward_head": False}},
        "costs on a log scale": {"policy_kwargs": {"log_scale_costs": False}},
        "layer norm": {"policy_kwargs": {"layer_norm": False}},
        "a second critic": {"policy_kwargs": {"n_critics": 1}},
        "a deterministic target": {"deterministic_target": False},
        "less for unplayed options": {"unplayed_option_weight": 1},
        "automatic gamma and n_steps": {"gamma": 0.99, "n_steps": 1},
        "random options": {"exploration_initial_eps": 0},
        "favouring survivors": {"explore_survivors": False},
        "a hot start": {"ent_coef_continuous": "auto"},
        "falling entropies": {"target_entropy_discrete": "auto", "target_entropy_continuous": "auto"},
        "Adam's short memory": {"policy_kwargs": {"optimizer_kwargs": {}}},
        "no bonus in the target": {"entropy_in_target": True},
    },
}
# Where a part has nothing to act on, such as choices in a space that has none
NO_CHOICES = {"Tanks", "MountainCar", "Pendulum", "DualSourcing", "SupplyChain"}
UNUSED = {
    **dict.fromkeys(["steered entropy", "its offset", "random options", "less for unplayed options"], NO_CHOICES),
    **dict.fromkeys(
        ["the parameters' entropy", "the bounds' penalty", "noise by state", "a measured start"], ("Acrobot",)
    ),
    "held choices": NO_CHOICES | {"Microgrid", "Inventory"},
    "held parameters": {"Acrobot", "CatchPoint"},
    "a quiet start": STEPS["HybridPPO"].keys() - {"Tanks"},
    "favouring survivors": {"Offloading", "Inventory", "DualSourcing", "Pendulum"},
}


def cell(name: str, part: str, options: argparse.Namespace) -> str:
    if name in UNUSED.get(part, ()):
        return ""
    make_env, steps, scores = ENVS[name], options.steps or STEPS[options.algorithm][name], []
    build = partial(getattr(sb3_hybrid, options.algorithm), "HybridPolicy", make_env, preset="auto")
    for seed in options.seeds:
        model = build(seed=seed, **WITHOUT[options.algorithm][part]).learn(steps)
        stats = evaluate(model, make_env, options.episodes, seed=options.test_seed, warn=False)
        scores.append(stats.success_rate if name in BY_SUCCESS else stats.returns.mean)
    return harness.mean_and_error(scores, 2 if name in BY_SUCCESS else 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=STEPS)
    parser.add_argument("--without", nargs="+", help="only these parts")
    parser.add_argument("--problems", nargs="+", help="only these problems")
    parser.add_argument("--steps", type=int, help="in place of each problem's own budget")
    parser.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12])
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--test-seed", type=int, default=2027)
    options = parser.parse_args()
    names, parts = options.problems or STEPS[options.algorithm], options.without or WITHOUT[options.algorithm]
    rows = ([part, *(cell(name, part, options) for name in names)] for part in parts)
    harness.print_table(f"{options.algorithm}'s preset", ["without", *names], rows)
