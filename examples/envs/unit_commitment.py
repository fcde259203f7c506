"""Unit commitment: meet an island's load for two days with three generators that are dear to start, and a battery."""

import itertools
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Unit(NamedTuple):
    least: float  # MW
    most: float
    fuel: float  # $ a MWh
    running: float  # $ an hour
    start: float  # $


UNITS = (Unit(40, 120, 20, 300, 2000), Unit(20, 80, 35, 200, 600), Unit(5, 50, 70, 60, 100))
HOURS, BATTERY_MWH, BATTERY_MW, EFFICIENCY, LOST_LOAD = 48, 120.0, 40.0, 0.95, 300.0  # efficiency each way; $ a MWh
_HOUR = np.arange(24)
LOAD_MW = 85 + 60 * np.exp(-(((_HOUR - 10) / 3.5) ** 2)) + 115 * np.exp(-(((_HOUR - 19) / 2.5) ** 2))


class UnitCommitment(gym.Env):
    """
    Each step is an hour. The battery covers what the generators leave, and stores their surplus. Load that it cannot
    cover is lost, and surplus that it cannot store is wasted.

    Observation: the hour of the day, the hours left, this hour's load (MW), the battery's charge (MWh), and whether
    each generator runs.
    Action: which generators run, and the power of each (MW).
    Reward: minus the hour's cost in dollars.
    Info: ``starts`` and ``unserved`` (MWh) at each step.
    """

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, np.inf, (7,))
        self.action_space = spaces.Dict(
            on=spaces.MultiBinary(3),
            mw=spaces.Box(np.float32([unit.least for unit in UNITS]), np.float32([unit.most for unit in UNITS])),
        )
        self.active_when = {f"mw[{i}]": {f"on[{i}]": [1]} for i in range(3)}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        # Drawn ahead, so that every agent meets the same days for a seed
        rng, (day, hour) = self.np_random, np.divmod(np.arange(HOURS + 1), 24)
        self.loads = (LOAD_MW[hour] * rng.uniform(0.85, 1.15, 3)[day] * rng.lognormal(0, 0.05, HOURS + 1)).tolist()
        self.time, self.charge, self.on = 0, BATTERY_MWH * rng.uniform(0.1, 0.5), [1, 0, 0]
        return self._observe(), {}

    def step(self, action: dict) -> tuple[np.ndarray, float, bool, bool, dict]:
        was_on, self.on = self.on, action["on"].tolist()
        missing, cost, starts = self.loads[self.time], 0.0, 0
        for unit, on, ran, mw in zip(UNITS, self.on, was_on, action["mw"].tolist(), strict=True):
            if on:
                missing, starts = missing - mw, starts + (not ran)
                cost += unit.fuel * mw + unit.running + unit.start * (not ran)
        drawn = min(max(missing, 0.0), BATTERY_MW, self.charge * EFFICIENCY)
        stored = min(max(-missing, 0.0), BATTERY_MW) * EFFICIENCY
        self.charge = min(max(self.charge + stored - drawn / EFFICIENCY, 0.0), BATTERY_MWH)
        self.time, unserved = self.time + 1, max(missing - drawn, 0.0)
        info = {"starts": starts, "unserved": unserved}
        return self._observe(), -cost - LOST_LOAD * unserved, self.time == HOURS, False, info

    def _observe(self) -> np.ndarray:
        return np.float32([self.time % 24, HOURS - self.time, self.loads[self.time], self.charge, *self.on])


def dispatch(on: tuple[int, ...], load: float, spare: float, room: float, worth: float) -> tuple[float, list[float]]:
    """
    The hour's cost and the generators' powers, with the cheapest sources used first.

    :param spare: What the battery can give (MW). ``room`` is what it can take, and ``worth`` its price ($ a MWh).
    """
    powers = [unit.least * runs for unit, runs in zip(UNITS, on, strict=True)]
    for i, unit in enumerate(UNITS):
        wanted = load + room if unit.fuel < worth * EFFICIENCY**2 else load if unit.fuel < worth else load - spare
        powers[i] += on[i] * min(max(wanted - sum(powers), 0.0), unit.most - unit.least)
    missing = load - sum(powers)
    cost = sum(unit.fuel * mw + unit.running for unit, mw in zip(UNITS, powers, strict=True) if mw)
    battery = min(missing, spare) if missing > 0 else max(missing, -room) * EFFICIENCY**2
    return cost + worth * battery + LOST_LOAD * max(missing - spare, 0.0), powers


def rule(env: gym.Env, obs: np.ndarray) -> dict[str, Any]:
    """Merit order: run what is cheapest this hour, with a start spread over four hours, and store power at night."""
    hour, hours_left, load, charge, *was_on = obs.tolist()
    worth = 0 if hours_left <= 3 else 40 if 6 <= hour < 18 else 37 if 18 <= hour < 20 else 26
    spare, room = min(charge * EFFICIENCY, BATTERY_MW), min((BATTERY_MWH - charge) / EFFICIENCY, BATTERY_MW)

    def cost(on: tuple[int, ...]) -> float:
        switched = [(unit, now) for unit, now, was in zip(UNITS, on, was_on, strict=True) if now != was]
        starts = sum(unit.start * (1 if now else 0.6) for unit, now in switched)  # a stop means a start later
        return dispatch(on, load, spare, room, worth)[0] + starts / 4

    on = min(itertools.product((0, 1), repeat=3), key=cost)
    powers = dispatch(on, load, spare, room, worth)[1]
    return {"on": np.int8(on), "mw": np.float32([mw or unit.least for unit, mw in zip(UNITS, powers, strict=True)])}


gym.register("UnitCommitment-v0", entry_point=UnitCommitment)

if __name__ == "__main__":
    from sb3_hybrid import HybridPPO, evaluate

    model = HybridPPO("HybridPolicy", UnitCommitment, preset="auto", seed=0).learn(1_000_000)
    for name, player in {"random play": "random", "rule": rule, "HybridPPO": model}.items():
        print(name, evaluate(player, UnitCommitment(), 1000, seed=0, metrics=["starts", "unserved"]), sep="\n")
