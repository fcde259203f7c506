"""``drawn_after`` and ``entities``: pick a waiting job, then one of the machines that can run it."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

JOBS, MACHINES, STEPS, INTERVAL = 4, 5, 40, 10.0  # a job starts, and another arrives, every INTERVAL minutes
PACE = (1.0, 1.2, 0.8, 1.5, 0.6)  # how fast each machine works
WEAR = 0.5  # $ a minute of work at normal speed; it grows with the square of the speed


class JobShop(gym.Env):
    """
    A job costs money for each minute until it is finished, and only some of the machines have the tools for it.

    Observation: each waiting job's minutes of work, cost rate ($ a minute) and a flag for each machine that can run
    it; then each machine's queue (minutes), and the steps left.
    Action: the job, the machine and the speed to run it at.
    Reward: minus the cost in dollars, and minus any penalty.
    Info: ``cost`` ($, without penalties) and ``illegal`` at each step; ``is_success`` at the last, if no machine
    ever had more than two hours of work.

    :param constrained: Declare which machines can run which job. Otherwise a job that is sent to the wrong machine
        moves on to the next that can run it.
    :param penalty: What a wrong machine takes off the reward.
    """

    def __init__(self, constrained: bool = True, penalty: float = 50.0):
        self.penalty = penalty
        self.observation_space = spaces.Box(0, np.inf, (JOBS * (2 + MACHINES) + MACHINES + 1,))
        self.action_space = spaces.Dict(
            job=spaces.Discrete(JOBS), machine=spaces.Discrete(MACHINES), speed=spaces.Box(0.5, 2, (1,))
        )
        self.entities = {
            "job": {"observation": ["[0:28]"], "count": JOBS, "chosen_by": ["job"]},
            "machine": {"observation": ["[28:33]"], "chosen_by": ["machine"], "identity": True},  # each has its pace
        }
        if constrained:
            self.drawn_after = {"machine": "job"}
            self.action_masks = self.able_machines

    def able_machines(self) -> dict[str, np.ndarray]:
        return {"machine": self.waiting[:, 2:] > 0}  # a row for each job

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        rng, n = self.np_random, JOBS + STEPS
        able = rng.random((n, MACHINES)) < 0.25
        able[np.arange(n), rng.integers(MACHINES, size=n)] = True
        self.jobs = np.column_stack([rng.uniform(10, 70, n), rng.uniform(0.2, 2, n), able])
        self.waiting, self.queues, self.time = self.jobs[:JOBS].copy(), [0.0] * MACHINES, 0
        self.longest_queue = 0.0
        return self._observe(), {}

    def step(self, action: dict) -> tuple[np.ndarray, float, bool, bool, dict]:
        job, machine, speed = int(action["job"]), int(action["machine"]), float(action["speed"][0])
        work, rate, *able = self.waiting[job].tolist()
        illegal = not able[machine]
        while not able[machine]:
            machine = (machine + 1) % MACHINES
        self.queues[machine] += work / (PACE[machine] * speed)
        self.longest_queue = max(self.longest_queue, self.queues[machine])
        others = sum(self.waiting[:, 1].tolist()) - rate
        cost = rate * self.queues[machine] + others * INTERVAL + WEAR * work * speed**2

        self.queues = [max(queue - INTERVAL, 0.0) for queue in self.queues]
        self.waiting[job] = self.jobs[JOBS + self.time]
        self.time += 1
        info = {"cost": cost, "illegal": illegal}
        if done := self.time == STEPS:
            info["is_success"] = self.longest_queue <= 120
        return self._observe(), -cost - self.penalty * illegal, done, False, info

    def _observe(self) -> np.ndarray:
        return np.float32([*self.waiting.ravel().tolist(), *self.queues, STEPS - self.time])


def rule(env: gym.Env, obs: np.ndarray) -> dict[str, Any]:
    """Start the job that gains most by starting now, on the machine that finishes it first."""
    jobs, queues = obs[: -MACHINES - 1].reshape(JOBS, -1).tolist(), obs[-MACHINES - 1 : -1].tolist()
    plans = []
    for job, (work, rate, *able) in enumerate(jobs):
        machine = min(np.flatnonzero(able), key=lambda m: queues[m] + work / PACE[m])
        # Speed is worth more than this job's own rate, since others will queue behind it
        speed = min(((rate + 0.7) / (2 * WEAR * PACE[machine])) ** (1 / 3), 2)
        plans.append((queues[machine] - 20 * rate, job, int(machine), speed))
    _, job, machine, speed = min(plans)
    return {"job": job, "machine": machine, "speed": np.float32([speed])}


gym.register("JobShop-v0", entry_point=JobShop)

if __name__ == "__main__":
    from functools import partial

    from sb3_hybrid import HybridPPO, evaluate

    print("rule", evaluate(rule, JobShop(), 1000, seed=0, metrics=["cost"]), sep="\n")
    for name, make_env in {"drawn_after": JobShop, "penalty": partial(JobShop, constrained=False)}.items():
        model = HybridPPO("HybridPolicy", make_env, preset="auto", seed=0).learn(300_000)
        print(name, evaluate(model, make_env(), 1000, seed=0, metrics=["cost", "illegal"]), sep="\n")
