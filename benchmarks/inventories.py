"""Inventory problems whose optimal long-run costs are known, with their published rules."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def positive(x: Any) -> Any:
    return x * (x > 0)


def units(low: int, high: int, n: int = 1) -> spaces.Box:
    return spaces.Box(low, high, (n,), np.int64)


class Stock(gym.Env):
    """
    A problem that goes on for ever, cut off after ``horizon`` steps. The observation is the state.

    ``advance`` and ``rule`` take numbers, or arrays with an entry for each of many runs.
    """

    start: tuple[int, ...]
    horizon = 200
    #: The least long-run cost of a step, by value iteration; and the rule's, over 100 million steps
    optimum: float
    rule_cost: float

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (len(self.start),))

    def demands(self, rng: np.random.Generator, n: int) -> np.ndarray:
        raise NotImplementedError

    def orders(self, action: dict) -> list[int]:
        """The units that an action orders, of each item or from each supplier."""
        return action["units"].tolist()

    def advance(self, state: Any, orders: Any, demand: Any) -> tuple[tuple, Any]:
        """The next state, and this step's cost."""
        raise NotImplementedError

    def rule(self, state: Any) -> list[Any]:
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time, self.state, self.demand = 0, self.start, self.demands(self.np_random, self.horizon).tolist()
        return np.float32(self.state), {}

    def step(self, action: dict) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.state, cost = self.advance(self.state, self.orders(action), self.demand[self.time])
        self.time += 1
        return np.float32(self.state), -float(cost), False, self.time == self.horizon, {}


class LostSales(Stock):
    """Zipkin (2008). The state is the stock and the three orders on their way. The rule is capped base-stock."""

    action_space = spaces.Dict(units=units(0, 20))
    start, shortage = (0, 0, 0, 0), 9
    optimum, rule_cost = 6.836, 6.913

    def demands(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return rng.poisson(5, n)

    def advance(self, state: Any, orders: Any, demand: Any) -> tuple[tuple, Any]:
        stock, arriving, *due = state
        left = positive(stock - demand)
        return (left + arriving, *due, orders[0]), left + self.shortage * positive(demand - stock)

    def rule(self, state: Any) -> list[Any]:
        return [np.clip(29 - sum(state), 0, 5)]


class FixedCost(LostSales):
    """Bijvank, Bhulai and Huh (2015): lost sales with a lead time of 2, and 5 for each order. The rule is (s, S)."""

    action_space = spaces.Dict(order=spaces.Discrete(2), units=units(1, 30))
    active_when: ClassVar = {"units": {"order": [1]}}
    start, shortage = (0, 0), 14
    optimum, rule_cost = 11.463, 11.619

    def orders(self, action: dict) -> list[int]:
        return action["units"].tolist() if action["order"] else [0]

    def advance(self, state: Any, orders: Any, demand: Any) -> tuple[tuple, Any]:
        state, cost = super().advance(state, orders, demand)
        return state, cost + 5 * (orders[0] > 0)

    def rule(self, state: Any) -> list[Any]:
        return [(23 - sum(state)) * (sum(state) <= 17)]


class DualSourcing(Stock):
    """
    Böttcher, Asikis and Fragkos (2023). The action is the regular and the express order, and the state is the stock
    and the two regular orders on their way. The rule is the capped dual index.
    """

    action_space = spaces.Dict(units=units(0, 8, 2))
    start = (0, 0, 0)
    optimum, rule_cost = 23.071, 23.121
    levels = (4, 9, 3)

    def demands(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return rng.integers(0, 5, n)

    def advance(self, state: Any, orders: Any, demand: Any) -> tuple[tuple, Any]:
        (stock, arriving, due), (regular, express) = state, orders
        stock = stock + arriving + express - demand
        return (stock, due, regular), 20 * express + 5 * positive(stock) + 495 * positive(-stock)

    def rule(self, state: Any) -> list[Any]:
        express_level, regular_level, cap = self.levels
        express = positive(express_level - state[0] - state[1])
        return [np.clip(regular_level - sum(state) - express, 0, cap), express]


class JointReplenishment(Stock):
    """Ata, van Eekelen and Zhong (arXiv 2511.11830): two items share the cost of an order. The rule is can-order."""

    action_space = spaces.Dict(order=spaces.Discrete(2), units=units(0, 80, 2))
    active_when: ClassVar = {"units": {"order": [1]}}
    start, horizon = (0, 0), 520
    optimum, rule_cost = 2.471, 2.4737
    #: For each item, the stock at which it must be ordered, at which it joins an order, and up to which it is filled
    levels = ((-2, 30, 35), (-2, 12, 19))

    def demands(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return rng.poisson((40 / 52, 20 / 52), (n, 2))

    def orders(self, action: dict) -> list[int]:
        return action["units"].tolist() if action["order"] else [0, 0]

    def advance(self, state: Any, orders: Any, demand: Any) -> tuple[tuple, Any]:
        first, second = state[0] + orders[0] - demand[0], state[1] + orders[1] - demand[1]
        paid = 50 * (orders[0] + orders[1] > 0) + 0.1 * orders[0] + 0.4 * orders[1]
        held, owed = positive(first) + positive(second), positive(-first) + positive(-second)
        return (first, second), paid + (2 * held + 50 * owed) / 52

    def rule(self, state: Any) -> list[Any]:
        due = (state[0] <= self.levels[0][0]) | (state[1] <= self.levels[1][0])
        return [
            (full - stock) * (due & (stock <= can)) for stock, (_, can, full) in zip(state, self.levels, strict=True)
        ]


def long_run_cost(env: Stock, policy: Any, seed: int, runs: int = 2000, steps: int = 1000, warm_up: int = 500) -> float:
    """The mean cost of a step. ``policy`` maps the states of all runs, a row for each number, to their orders."""
    rng, state, total = np.random.default_rng(seed), np.tile(env.start, (runs, 1)).T, 0.0
    for time in range(warm_up + steps):
        state, costs = env.advance(state, policy(state), env.demands(rng, runs).T)
        total += costs.mean() * (time >= warm_up)
    return total / steps


def policy_of(model: Any, env: Stock) -> Any:
    """The model's deterministic orders. It is asked about each state once, as the states are few."""
    known: dict[tuple, list[int]] = {}

    def policy(state: Any) -> np.ndarray:
        states = list(zip(*np.array(state).tolist(), strict=True))
        if new := list(set(states) - known.keys()):
            actions, _ = model.predict(np.float32(new), deterministic=True)
            known.update(zip(new, map(env.orders, actions), strict=True))
        return np.array([known[each] for each in states]).T

    return policy


def above_optimum(model: Any, env: Stock, seed: int) -> float:
    """In per cent. The rule meets the same demands, and what luck they bring it is taken off the model's cost."""
    luck = long_run_cost(env, env.rule, seed) - env.rule_cost
    return 100 * ((long_run_cost(env, policy_of(model, env), seed) - luck) / env.optimum - 1)
