"""A PettingZoo game with two kinds of agent: devices that may offload their tasks, and the server that runs them."""

import math
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

STEPS, BANDWIDTH = 60, 4.0  # a step is a second; MHz
DEVICE_JOULES = 0.5  # a gigacycle takes this many at 1 GHz, and more with the square of the clock
SERVER_IDLE_WATTS, SERVER_JOULES = 0.6, 0.01  # these two are for each device that it serves, and a gigacycle at 1 GHz
WAITING = 0.15  # what a gigacycle costs for each second in the server's queue

DEVICE = spaces.Dict(offload=spaces.Discrete(2), ghz=spaces.Box(0.3, 2, (1,)), watts=spaces.Box(0.05, 2, (1,)))
SERVER = spaces.Dict(awake=spaces.Discrete(2), server_ghz=spaces.Box(0.5, 6, (1,)))


class EdgeTeam(ParallelEnv):
    """
    Each device gets a task every second. A second of delay or a joule costs 1; the server's joules have a price.

    Observation: a device sees its task's megabits and gigacycles and its channel's SNR at 1 W (dB). All see the
    server's queue (gigacycles a device), the price of its energy, and the steps left.
    Action: a device runs its task at some clock, or sends it at some power. The server sleeps, or runs at some clock.
    Reward: minus the team's cost, in equal shares. What is still queued at the end costs 1 a gigacycle.
    Info: each agent's own ``cost``.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "edge_team"}  # type: ignore[misc]
    active_when: ClassVar[dict[str, Any]] = {
        "ghz": {"offload": [0]},
        "watts": {"offload": [1]},
        "server_ghz": {"awake": [1]},
    }

    def __init__(self, devices: int = 4):
        self.devices = [f"device_{index}" for index in range(devices)]
        self.possible_agents = [*self.devices, "server"]
        self.rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (3 if agent == "server" else 6,))

    def action_space(self, agent: str) -> spaces.Dict:
        return SERVER if agent == "server" else DEVICE

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.time, self.queue, self.price = list(self.possible_agents), 0, 0.0, 1.0
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        awake, clock, n = actions["server"]["awake"], float(actions["server"]["server_ghz"][0]), len(self.devices)
        done = awake * min(self.queue, clock)
        self.queue, self.time = self.queue - done, self.time + 1
        costs = {"server": n * self.price * awake * (SERVER_IDLE_WATTS + SERVER_JOULES * done * clock**2)}
        for device, (megabits, gigacycles, decibels) in zip(self.devices, self.tasks.tolist(), strict=True):
            action = actions[device]
            if action["offload"]:
                costs[device] = sending_cost(megabits, decibels, float(action["watts"][0]))
                self.queue += gigacycles / n
            else:
                costs[device] = local_cost(gigacycles, float(action["ghz"][0]))
        is_over = self.time == STEPS
        costs["server"] += n * self.queue * (WAITING + is_over)

        rewards = dict.fromkeys(self.agents, -sum(costs.values()) / len(self.agents))
        ends = dict.fromkeys(self.agents, is_over), dict.fromkeys(self.agents, False)
        self.agents = [] if is_over else self.agents
        return self._observe(), rewards, *ends, {agent: {"cost": cost} for agent, cost in costs.items()}

    def _observe(self) -> dict[str, np.ndarray]:
        self.tasks = self.rng.uniform((1, 0.2, -5), (8, 2, 20), (len(self.devices), 3))
        self.price = self.price**0.8 * math.exp(0.4 * self.rng.normal())
        shared = [self.queue, self.price, STEPS - self.time]
        seen = {
            device: np.float32(task + shared) for device, task in zip(self.devices, self.tasks.tolist(), strict=True)
        }
        return seen | {"server": np.float32(shared)}


def local_cost(gigacycles: float, ghz: float) -> float:
    return gigacycles * (1 / ghz + DEVICE_JOULES * ghz**2)


def sending_cost(megabits: float, decibels: float, watts: float) -> float:
    return (1 + watts) * megabits / (BANDWIDTH * math.log2(1 + watts * 10 ** (decibels / 10)))


def rule(env: EdgeTeam, observations: dict[str, np.ndarray], fee: float = 0.6, batch: float = 1.5) -> dict[str, Any]:
    """
    Each device takes the cheaper of its best clock and its best power, with a fee for each gigacycle that it sends.

    The server wakes when its queue is worth the price, or the end is near. The two constants come from a grid search.
    """
    queue, price, left = observations["server"].tolist()
    awake = queue > batch * math.sqrt(price) or (left == 1 and queue > price)
    actions = {"server": {"awake": int(awake), "server_ghz": np.float32([np.clip(queue, 0.5, 6)])}}
    for device in env.devices:
        megabits, gigacycles, decibels = observations[device][:3].tolist()
        cost, watts = min((sending_cost(megabits, decibels, watts), watts) for watts in np.geomspace(0.05, 2, 12))
        offload = cost + fee * gigacycles < local_cost(gigacycles, 1.0)
        actions[device] = {"offload": int(offload), "ghz": np.float32([1.0]), "watts": np.float32([watts])}
    return actions
