"""What each part of a preset adds, on the problems that it is there for: python benchmarks/ablation.py HybridPPO"""

import argparse
from functools import cache
from typing import Any

import harness
from problems import PROBLEMS
from rules import TEST_SEED, score
from stable_baselines3.common.utils import LinearSchedule

import sb3_hybrid
from sb3_hybrid import evaluate

OFFLOADING, INVENTORY, DUAL = ("Offloading", 100_000), ("Inventory", 100_000), ("DualSourcing", 100_000)
MOVING, GOAL, CHAIN, TANKS = ("Moving", 300_000), ("Goal", 400_000), ("SupplyChain", 100_000), ("Tanks", 200_000)
FEW = ("Offloading", 30_000)


def policy(**arguments: Any) -> dict[str, Any]:
    return {"policy_kwargs": arguments}


# The arguments that take each part out, and the problems and budgets on which to try that
WITHOUT: dict[str, dict[str, tuple[Any, ...]]] = {
    "HybridPPO": {
        "normalising": ({"normalize": False}, OFFLOADING),
        "shared seeds": ({"episodes_per_seed": 1}, OFFLOADING, INVENTORY),
        "a measured λ (0.7)": ({"gae_lambda": 0.7}, CHAIN),
        "a measured λ (0.93)": ({"gae_lambda": 0.93}, OFFLOADING),
        "a running scale": ({"normalize_advantage": True}, OFFLOADING),
        "a measured start": (policy(start_near_zero=0), DUAL, TANKS),
        "trials": ({"trial_share": 0}, DUAL),
        "the KL penalty": ({"kl_coef": None}, OFFLOADING, TANKS),
        "steered entropy": ({"ent_coef_discrete": 0.01}, OFFLOADING, GOAL),
        "its offset": ({"ent_coef_offset": 0}, MOVING),
        "its measured pace": ({"target_entropy_discrete": LinearSchedule(0.9, 0, 0.4)}, ("JointReplenishment", 10**6)),
        "the parameters' entropy": ({"ent_coef_continuous": 0}, MOVING, TANKS),
        "held choices": ({"choice_noise_steps": 1}, MOVING, ("MountainCar/discrete", 100_000)),
        "held parameters": ({"parameter_noise_steps": 1}, ("MountainCar", 100_000)),
        "the bounds' penalty": ({"bounds_coef": 0}, DUAL, MOVING),
        "noise by state": (policy(state_dependent_std=False), GOAL),
        "less noise for many parameters": (policy(log_std_init=-0.7), TANKS),
    },
    "HybridSAC": {
        "shared seeds": ({"episodes_per_seed": 1}, FEW),
        "a measured weight (0.1)": ({"shared_error_weight": 0.1}, FEW),
        "the reward head": (policy(reward_head=False), FEW),
        "layer norm": (policy(layer_norm=False), FEW),
        "a deterministic target": ({"deterministic_target": False}, FEW),
        "less for unplayed options": ({"unplayed_option_weight": 1}, FEW),
        "the parameters' falling entropy": ({"target_entropy_continuous": "auto"}, FEW),
        "no discount": ({"gamma": 0.99}, ("Inventory", 100_000)),
        "costs on a log scale": (policy(log_scale_costs=False), ("DualSourcing", 30_000)),
        "the bounds' penalty": ({"bounds_coef": 0}, ("CatchPoint", 100_000)),
        "favouring survivors": ({"explore_survivors": False}, ("Goal", 200_000)),
        "a hot start": ({"ent_coef_continuous": "auto"}, ("Moving", 100_000)),
    },
}


@cache
def final_score(algorithm: str, without: str | None, name: str, steps: int, seed: int, test_seed: int) -> float:
    """A bundled task's success rate in per cent, or another problem's score."""
    env = PROBLEMS[name].make_env if name in PROBLEMS else f"sb3_hybrid/{name}-v0"
    arguments = WITHOUT[algorithm][without][0] if without else {}
    model = getattr(sb3_hybrid, algorithm)("HybridPolicy", env, preset="auto", seed=seed, **arguments).learn(steps)
    if name in PROBLEMS:
        return score(model, name, test_seed).value
    return 100 * evaluate(model, env, 400, seed=test_seed, warn=False).success_rate


def rows(options: argparse.Namespace) -> harness.Rows:
    for part in options.without or WITHOUT[options.algorithm]:
        for name, steps in WITHOUT[options.algorithm][part][1:]:
            scores = (
                [final_score(options.algorithm, each, name, steps, seed, options.test_seed) for seed in options.seeds]
                for each in (None, part)
            )
            yield [part, name, f"{steps:,}", *(harness.mean_and_error(each, 1) for each in scores)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=WITHOUT)
    parser.add_argument("--without", nargs="+", help="only these parts")
    parser.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12])
    parser.add_argument("--test-seed", type=int, default=TEST_SEED)
    arguments = parser.parse_args()
    header = ["part", "problem", "steps", "with it", "without"]
    harness.print_table(f"{arguments.algorithm}'s preset", header, rows(arguments))
