"""
HybridPPO's speed and memory against stock SB3 with the argmax workaround, and how they scale.

    python benchmarks/speed.py [--repeats N] [--only SECTION ...]
"""

import harness  # isort: skip

import argparse
import importlib.util
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_hybrid import HybridActionWrapper, HybridPPO, VecHybridActionWrapper
from sb3_hybrid.algorithms.ppo.fast import FastUpdate
from sb3_hybrid.envs import make_batched_env

TASK = "sb3_hybrid/Moving-v0"
COMMON = {"seed": 0, "device": "cpu"}
VECTOR = {"n_steps": 256, "batch_size": 256, **COMMON}
CASES = {"default settings, one env": (1, COMMON), "8 envs × 256 steps, batch 256": (8, VECTOR)}
Rows = Iterator[list[Any]]


class IdleEnv(gym.Env):
    """Costs next to nothing, so that the time measured is the library's."""

    def __init__(self, action_space: spaces.Space, active_when: Any):
        self.action_space, self.active_when = action_space, active_when
        self.observation_space = spaces.Box(-1, 1, (10,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return np.zeros(10, np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        noise = self.np_random.random(10, np.float32)
        return noise, float(noise[0]), bool(noise[1] < 0.01), False, {}


def with_options(n: int) -> IdleEnv:
    return IdleEnv(spaces.Tuple((spaces.Discrete(n), spaces.Box(-1, 1, (n,)))), "by_position")


def with_leaves(n: int) -> IdleEnv:
    leaves = [spaces.Discrete(2), spaces.Discrete(4), spaces.Box(-1, 1, (2,)), spaces.MultiBinary(2)]
    return IdleEnv(spaces.Tuple(leaves * (n // 4)), {})


def pair(env: Any, n_envs: int, **options: Any) -> dict[str, Any]:
    """The workaround and HybridPPO, on the same ordinary envs behind the same batched decoding."""
    return {
        "stock": PPO("MlpPolicy", VecHybridActionWrapper(make_vec_env(env, n_envs)), **options),
        "HybridPPO": HybridPPO("HybridPolicy", make_vec_env(env, n_envs), **options),
    }


def ratios(repeats: int) -> Rows:
    """Speed on Moving | case | learner | µs a step | against stock"""
    for case, (n_envs, options) in CASES.items():
        flat = lambda n=n_envs: VecHybridActionWrapper(make_vec_env(TASK, n))  # noqa: E731
        wrapped = make_vec_env(TASK, n_envs, wrapper_class=HybridActionWrapper)
        models = pair(TASK, n_envs, **options) | {
            "HybridPPO, a wrapper on each env": HybridPPO("HybridPolicy", wrapped, **options),
            "HybridPPO, force_autograd": HybridPPO("HybridPolicy", flat(), force_autograd=True, **options),
            "stock PPO with HybridPolicy": PPO("HybridPolicy", flat(), **options),
        }
        if importlib.util.find_spec("sbx"):
            models["sbx with the workaround"] = importlib.import_module("sbx").PPO("MlpPolicy", flat(), **options)
        costs = harness.time_in_turns(models, repeats)
        for name, cost in costs.items():
            yield [case, name, f"{median(cost):.0f}", harness.speed_up(costs["stock"], cost)]


def batched(repeats: int) -> Rows:
    """What the batched env adds to HybridPPO | task | envs | µs a step, ordinary | batched | gain"""
    for task, n_envs in (TASK, 8), (TASK, 64), ("sb3_hybrid/Platform-v0", 64):
        envs = {"ordinary": make_vec_env(task, n_envs), "batched": make_batched_env(task, n_envs)}
        options = VECTOR | {"n_steps": 2048 // n_envs}
        models = {name: HybridPPO("HybridPolicy", env, **options) for name, env in envs.items()}
        costs = harness.time_in_turns(models, repeats).values()
        yield [task.split("/")[1], n_envs, *(f"{median(cost):.0f}" for cost in costs), harness.speed_up(*costs)]


def scaling(repeats: int) -> Rows:
    """Scaling, with 2,048 steps a rollout and batch 256 | varied | µs a step, stock | HybridPPO | against stock"""
    cases = [(f"{n} envs", TASK, n, 64) for n in (1, 16, 64)]
    cases += [(f"width {width}", TASK, 8, width) for width in (32, 128, 256)]
    cases += [(f"{n} options", lambda n=n: with_options(n), 8, 64) for n in (4, 64, 1024)]
    for name, env, n_envs, width in cases:
        options = VECTOR | {"n_steps": 2048 // n_envs, "policy_kwargs": {"net_arch": [width, width]}}
        costs = harness.time_in_turns(pair(env, n_envs, **options), min(repeats, 3)).values()
        yield [name, *(f"{median(cost):.0f}" for cost in costs), harness.speed_up(*costs)]


def slots(repeats: int) -> Rows:
    """Growth with the space | space | slots | µs a step, HybridPPO | stock PPO with HybridPolicy | peak kB a step"""
    cases = [(f"{n:,} options", lambda n=n: with_options(n)) for n in (100, 1000, 10_000)]
    cases += [(f"{n} leaves", lambda n=n: with_leaves(n)) for n in (20, 200)]
    options = VECTOR | {"n_steps": 32, "n_epochs": 4}
    for name, env in cases:
        models = {
            algorithm.__name__: algorithm("HybridPolicy", VecHybridActionWrapper(make_vec_env(env, 8)), **options)
            for algorithm in (HybridPPO, PPO)
        }
        costs = harness.time_in_turns(models, min(repeats, 3)).values()
        tracemalloc.start()  # sees NumPy's arrays, and so all of the fast path
        model = models["HybridPPO"].learn(1)
        peak = tracemalloc.get_traced_memory()[1] / model.num_timesteps / 1000
        tracemalloc.stop()
        yield [name, f"{model.action_space.shape[0]:,}", *(f"{median(cost):.0f}" for cost in costs), f"{peak:.1f}"]


def update(repeats: int) -> Rows:
    """One minibatch update | batch | µs | its matrix products alone | ratio"""
    model = pair(TASK, 8, **VECTOR)["HybridPPO"].learn(1)
    for size in (64, 256):
        fast, rows = FastUpdate(model.policy, model.rollout_buffer, model._current_settings()), np.arange(size)
        products = []
        for mlp in (fast.network.actor, fast.network.critic):
            for layer, weight in enumerate(mlp.weights):
                outputs, inputs = (np.ones((n, size), np.float32) for n in weight.shape)
                products += [(weight, inputs), (outputs, inputs.T)] + [(weight.T, outputs)] * (layer > 0)
        whole, alone = [], []
        for _ in range(repeats):
            start = time.process_time()
            for _ in range(200):
                fast.evaluate(rows)
                fast.step()
            middle = time.process_time()
            for left, right in products * 200:
                left.dot(right)
            whole.append((middle - start) / 200 * 1e6)
            alone.append((time.process_time() - middle) / 200 * 1e6)
        yield [size, f"{median(whole):.0f}", f"{median(alone):.0f}", harness.speed_up(whole, alone)]


FOOTPRINT = """
import sys, time
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
start = time.process_time()
import sb3_hybrid
imported = time.process_time() - start
env = make_vec_env({task!r}, 8)
if sys.argv[1] == "stock":
    PPO("MlpPolicy", sb3_hybrid.VecHybridActionWrapper(env), **{options!r}).learn(8192)
else:
    sb3_hybrid.HybridPPO("HybridPolicy", env, **{options!r}).learn(8192)
print(imported, *[line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")])
"""


def footprint(repeats: int) -> Rows:
    """A whole process (Linux only) | learner | peak MB | against stock | seconds that `import sb3_hybrid` adds"""
    peaks = []
    for name in ("stock", "HybridPPO") if sys.platform == "linux" else ():
        command = [sys.executable, "-c", FOOTPRINT.format(task=TASK, options=VECTOR), name]
        seconds, peak = map(float, subprocess.check_output(command, text=True).split())
        peaks.append(peak)
        yield [name, f"{peak / 1024:.0f}", f"{peak / peaks[0]:.2f}×", f"{seconds:.2f}"]


def main() -> None:
    sections = {section.__name__: section for section in (ratios, batched, scaling, slots, update, footprint)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    arguments = parser.parse_args()
    for name in arguments.only:
        title, *header = str(sections[name].__doc__).split(" | ")  # a section's docstring heads its table
        harness.print_table(title, header, sections[name](arguments.repeats))


if __name__ == "__main__":
    main()
