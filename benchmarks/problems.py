"""
The problems on which the presets are measured against a rule or an optimum.

PowerGen, MarsRover and Reservoir need pyRDDLGym and rddlrepository. SupplyChain needs shimmy, and
``pip install --no-deps or-gym gym==0.23.1 gym_notices``.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import inventories
import numpy as np
import wireless_power
from gymnasium import spaces

sys.path.insert(0, str(Path(__file__).parents[1]))

from examples.envs import (
    courier,
    edge_team,
    harvesting,
    inventory,
    job_shop,
    microgrid,
    offloading,
    power_budget,
    scheduling,
    unit_commitment,
)
from sb3_hybrid import HybridActionWrapper


class Problem(NamedTuple):
    make_env: Callable[[], Any]
    rule: Callable[..., Any] | None
    steps: int
    trained_on: Callable[[], Any] | None = None
    episodes: int = 200


def declared(make_env: Callable[[], gym.Env], **declarations: Any) -> Callable[[], gym.Env]:
    return lambda: HybridActionWrapper(make_env(), **declarations)


class Tanks(gym.Env):
    """Independent tanks, each to be kept between 30 and 70 while the rain falls."""

    def __init__(self, n: int = 30):
        self.observation_space = spaces.Box(0, 100, (n,))
        self.action_space = spaces.Dict(release=spaces.Box(0, 100, (n,)))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time, self.levels = 0, self.np_random.uniform(0, 100, self.observation_space.shape)
        return np.float32(self.levels), {}

    def step(self, action: dict) -> tuple[np.ndarray, float, bool, bool, dict]:
        rain = abs(self.np_random.normal(0, 8, self.levels.shape))
        self.time, self.levels = self.time + 1, np.minimum(np.maximum(self.levels - action["release"], 0) + rain, 100)
        costs = 5 * np.maximum(30 - self.levels, 0) + 10 * np.maximum(self.levels - 70, 0)
        return np.float32(self.levels), -costs.sum(), False, self.time == 100, {}


def rddl(domain: str, instance: int) -> gym.Env:
    import pyRDDLGym

    return pyRDDLGym.make(f"{domain}_ippc2023", str(instance), vectorized=True)


def constants(env: gym.Env) -> dict[str, np.ndarray]:
    return env.unwrapped.sampler.subs


def cheapest_plants_first(env: gym.Env, obs: dict) -> dict:
    given = constants(env)
    left, production = 12 + 0.06 * (obs["temperature"].item() - 11.7) ** 2, np.zeros_like(obs["prevProd"])
    for plant in np.argsort(given["COST-PER-UNIT"], kind="stable"):
        production[plant] = np.clip(left, given["PROD-UNITS-MIN"][plant], given["PROD-UNITS-MAX"][plant]) * (left > 0)
        left -= production[plant]
    return {"curProd": production}


def down_to_a_quarter(env: gym.Env, obs: dict) -> dict:
    given = constants(env)
    return {"release": np.maximum(obs["rlevel"] - 0.75 * given["MIN_LEVEL"] - 0.25 * given["MAX_LEVEL"], 0)}


class OwnCosts(gym.Wrapper):
    """Tells what each of Reservoir's tanks costs."""

    def step(self, action: dict) -> tuple[dict, float, bool, bool, dict]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        given, level = constants(self), obs["rlevel"]
        low, high = np.maximum(given["MIN_LEVEL"] - level, 0), np.maximum(level - given["MAX_LEVEL"], 0)
        own = given["LOW_COST"] * low + given["HIGH_COST"] * high
        return obs, reward, terminated, truncated, info | {"own": own}


TANK = {"observation": ["rlevel"], "action": ["release"], "identity": True}
reservoir = partial(rddl, "Reservoir", 5)


def supply_chain() -> Any:
    from or_gym.envs.supply_chain import InvManagementBacklogEnv

    np.Inf = np.inf  # it predates NumPy 2
    return InvManagementBacklogEnv()


def base_stock(env: gym.Env, obs: np.ndarray) -> np.ndarray:
    """Order each stage's echelon up to its level, as far as its supplier can deliver."""
    chain = getattr(env, "gym_env", env)
    now = chain.period
    position = np.cumsum(chain.I[now] + chain.T[now] - (chain.B[now - 1, :-1] if now else 0))
    available = np.minimum(chain.supply_capacity, np.append(chain.I[now, 1:], np.inf))
    return np.int16(np.clip([90, 205, 405] - position, 0, available))


def power(steps: int, entities: bool, **arguments: Any) -> Problem:
    make_env = partial(power_budget.PowerBudget, **arguments)
    return Problem(make_env if entities else declared(make_env, entities={}), power_budget.rule, steps)


PROBLEMS = {
    "Microgrid": Problem(microgrid.Microgrid, microgrid.rule, 1_000_000),
    "Inventory": Problem(inventory.Inventory, inventory.rule, 1_000_000),
    "Harvesting": Problem(harvesting.Harvesting, harvesting.rule, 1_000_000),
    "Offloading": Problem(offloading.Offloading, offloading.rule, 1_000_000),
    "UnitCommitment": Problem(unit_commitment.UnitCommitment, unit_commitment.rule, 1_000_000),
    # These four are scored by their long-run cost, against its optimum
    "LostSales": Problem(inventories.LostSales, None, 1_000_000),
    "FixedCost": Problem(inventories.FixedCost, None, 1_000_000),
    "DualSourcing": Problem(inventories.DualSourcing, None, 1_000_000),
    "JointReplenishment": Problem(inventories.JointReplenishment, None, 1_000_000),
    "WirelessPower": Problem(wireless_power.WirelessPower, wireless_power.optimum, 1_000_000, episodes=2000),
    "SupplyChain": Problem(supply_chain, base_stock, 100_000),
    "PowerBudget/flat": power(1_000_000, False),
    "JobShop/flat": Problem(declared(job_shop.JobShop, entities={}), job_shop.rule, 1_000_000),
    "Tanks": Problem(Tanks, lambda env, obs: {"release": np.maximum(obs - 40, 0)}, 200_000),
    "PowerGen": Problem(partial(rddl, "PowerGen", 5), cheapest_plants_first, 500_000),
    "MarsRover": Problem(partial(rddl, "MarsRover", 3), None, 1_000_000),
    "Acrobot": Problem(partial(gym.make, "Acrobot-v1"), None, 200_000),
    "MountainCar": Problem(declared(partial(gym.make, "MountainCarContinuous-v0")), None, 200_000),
    "MountainCar/discrete": Problem(partial(gym.make, "MountainCar-v0"), None, 200_000),
    "PowerBudget": power(500_000, True),
    "PowerBudget/5 to 20": power(500_000, True, users=20)._replace(trained_on=power_budget.PowerBudget),
    "PowerBudget/20": power(1_000_000, True, users=20),
    "PowerBudget/100": power(1_000_000, True, users=100),
    "PowerBudget/clipping": power(500_000, True, constrained=False),
    "PowerBudget/rescaling": power(500_000, True, constrained=False, rescale=True),
    "PowerBudget/20/clipping": power(1_000_000, True, users=20, constrained=False),
    "PowerBudget/20/rescaling": power(1_000_000, True, users=20, constrained=False, rescale=True),
    "JobShop": Problem(job_shop.JobShop, job_shop.rule, 500_000),
    "Courier": Problem(courier.Courier, courier.rule, 1_000_000),
    "Scheduling": Problem(scheduling.Scheduling, scheduling.rule, 300_000),
    "Scheduling/penalty": Problem(partial(scheduling.Scheduling, limit="penalty"), scheduling.rule, 300_000),
    "Scheduling/scores": Problem(partial(scheduling.Scheduling, limit="scores"), scheduling.rule, 300_000),
    "EdgeTeam": Problem(edge_team.EdgeTeam, edge_team.rule, 1_000_000),
    "Reservoir": Problem(declared(reservoir, entities={"tank": TANK}), down_to_a_quarter, 300_000),
    "Reservoir/own": Problem(
        declared(lambda: OwnCosts(reservoir()), entities={"tank": TANK | {"reward": "own"}}), down_to_a_quarter, 300_000
    ),
}
