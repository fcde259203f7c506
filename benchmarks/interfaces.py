"""
Each feature through each interface that users call, on small and large inputs.

``python benchmarks/interfaces.py OTHER_CHECKOUT`` compares two versions of the package, which take turns.
"""

import harness  # isort: skip

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime
from problems import job_shop, power_budget, unit_commitment
from torch.utils.flop_counter import FlopCounterMode

import sb3_hybrid
from sb3_hybrid import HybridPPO, HybridSAC, evaluate

ROOT = Path(__file__).parents[1]
INPUTS = {
    "flat": (unit_commitment, "UnitCommitment", {}),
    "masks, two kinds": (job_shop, "JobShop", {}),
    "a sum, 8 rows": (power_budget, "PowerBudget", {"users": 8}),
    "80 rows": (power_budget, "PowerBudget", {"users": 80}),
}
PPO_STEPS, SAC_STEPS, TEACHER_STEPS, EPISODES = 10_000, 2_000, 2_000, 40
#: A row's name, its work, and the floating-point operations of one unit of that work, if they are known
Timed = tuple[str, harness.Work, float | None]


def operations(function: Callable[[], Any]) -> float:
    """In the matrix products that torch does for this."""
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


def steps_played(agent: Any, env: Any) -> int:
    return sum(episode.length for episode in evaluate(agent, env, EPISODES, seed=0, warn=False).episodes)


def works(name: str, folder: Path) -> Iterator[Timed]:
    module, class_name, arguments = INPUTS[name]
    make = partial(getattr(module, class_name), **arguments)
    env = make()
    obs = env.reset(seed=0)[0]
    asked = {
        key: getattr(env, key)() for key in ("action_masks", "action_bounds", "action_totals") if hasattr(env, key)
    }
    model = HybridPPO("HybridPolicy", make, preset="auto", seed=0).learn(PPO_STEPS)
    seen = model.observation_space.sample() if not asked else sb3_hybrid.HybridActionWrapper(make()).reset(seed=0)[0]
    tensors = model.policy.obs_to_tensor(seen)[0]
    acting = operations(lambda: model.policy.get_distribution(tensors))
    both = acting + operations(lambda: model.policy.predict_values(tensors))

    def trained(algorithm: Any, steps: int) -> int:
        return algorithm("HybridPolicy", make, preset="auto", seed=0).learn(steps).num_timesteps

    def pretrained() -> int:
        sb3_hybrid.pretrain(HybridPPO("HybridPolicy", make, preset="auto", seed=0), module.rule, TEACHER_STEPS)
        return TEACHER_STEPS

    yield "Python: the rule and the env alone, a step", partial(play_by_hand, env, module.rule), None
    yield "Python: HybridPPO, a step", partial(trained, HybridPPO, PPO_STEPS), both * (1 + 3 * model.n_epochs)
    yield "Python: HybridSAC, a step", partial(trained, HybridSAC, SAC_STEPS), None
    yield "Python: `pretrain` with its rule, a step", pretrained, None
    agent = sb3_hybrid.load_from_hub(sb3_hybrid.save_for_hub(model, folder / "hub", eval_env=make(), n_eval_episodes=1))
    for interface, player in ("Python", model), ("Hub agent", agent):
        yield (
            f"{interface}: `predict`",
            harness.calling(partial(player.predict, obs, deterministic=True, **asked)),
            acting,
        )
        yield f"{interface}: `evaluate` given a class, a step", partial(steps_played, player, make), acting
        yield f"{interface}: `evaluate` given an instance, a step", partial(steps_played, player, env), acting

    path = folder / "policy.onnx"
    yield "ONNX: `export_onnx`", harness.calling(partial(sb3_hybrid.export_onnx, model, path), 1), None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    types = {"float": np.float32, "double": np.float64}
    feed = {
        port.name: np.ones([1, *port.shape[1:]], types.get(port.type[7:-1], port.type[7:-1]))
        for port in session.get_inputs()
    }
    yield "ONNX: one action", harness.calling(partial(session.run, None, feed)), acting


def play_by_hand(env: Any, rule: Any) -> int:
    obs, steps, done = env.reset(seed=0)[0], 0, False
    while not done:
        obs, _, terminated, truncated, _ = env.step(rule(env, obs))
        steps, done = steps + 1, terminated or truncated
    return steps


def command_seconds(name: str, folder: Path) -> Iterator[tuple[str, float]]:
    """Of CPU, for the whole process."""
    module, class_name, arguments = INPUTS[name]
    env = [f"{module.__file__}:{class_name}", *(["--env-kwargs"] * bool(arguments))]
    env += [f"{key}:{value}" for key, value in arguments.items()]
    run = folder / "hybrid_ppo" / f"{class_name}_1"
    commands = {
        "`check`": ["check", *env],
        f"`train`, {PPO_STEPS:,} steps": ["train", "--env", *env, "-n", PPO_STEPS, "-f", folder, "--eval-freq", -1],
        f"`evaluate`, {EPISODES} episodes": ["evaluate", run, "--episodes", EPISODES],
    }
    for label, words in commands.items():
        start = sum(os.times()[2:4])
        command = [sys.executable, "-m", "sb3_hybrid", *map(str, words)]
        subprocess.run(command, check=True, capture_output=True, cwd=Path(sb3_hybrid.__file__).parents[1])
        yield f"command: {label}", sum(os.times()[2:4]) - start


def measure(name: str, repeats: int) -> dict[str, tuple[float, float | None]]:
    """By row, the microseconds of CPU, and the share of them that the matrix products need at BLAS's best speed."""
    square = np.ones((256, 256), np.float32)
    (product,) = harness.time_in_turns({"": harness.calling(lambda: square @ square)}, 3).values()
    per_operation, costs = min(product) / (2 * 256**3), {}
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        for label, work, count in works(name, Path(folder)):
            cost = median(harness.time_in_turns({label: work}, repeats)[label])
            costs[label] = cost, count and count * per_operation / cost
        return costs | {label: (1e6 * seconds, None) for label, seconds in command_seconds(name, Path(folder))}


def interfaces(repeats: int) -> harness.Rows:
    """Time, and the share that is arithmetic | feature | flat | masks, two kinds | a sum, 8 rows | 80 rows"""
    columns = [measure(name, min(repeats, 3)) for name in INPUTS]
    for label in columns[0]:
        yield [label, *(_cell(*column[label]) for column in columns)]


def _cell(microseconds: float, share: float | None) -> str:
    text = f"{microseconds / 1e6:.1f} s" if microseconds > 1e5 else f"{microseconds:,.0f} µs"
    return f"{text} ({share:.0%})" if share else text


def gains(other: Path, names: list[str]) -> harness.Rows:
    # The package is imported first, since problems.py puts this checkout on the path
    code = "import harness, sb3_hybrid, interfaces, json, sys; print(json.dumps(interfaces.measure(sys.argv[1], 1)))"

    def measured(root: Path, name: str) -> dict[str, Any]:
        variables = os.environ | {"PYTHONPATH": str(root.resolve())}
        return json.loads(
            subprocess.check_output([sys.executable, "-c", code, name], env=variables, cwd=ROOT / "benchmarks")
        )

    columns = [(measured(other, name), measured(ROOT, name)) for name in names]
    for label in columns[0][0]:
        yield [label, *(f"{before[label][0] / after[label][0]:.2f}×" for before, after in columns)]


if __name__ == "__main__":
    other, *chosen = sys.argv[1:]
    harness.print_table(
        f"Speed against {other}", ["feature", *(chosen or INPUTS)], gains(Path(other), chosen or list(INPUTS))
    )
