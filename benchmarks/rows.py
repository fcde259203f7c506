"""How HybridPPO's cost grows with the rows of entities, and with the agents of a game."""

import tracemalloc
from functools import partial
from statistics import median

from harness import Rows, learning, ratio, time_in_turns
from problems import edge_team, power_budget

from sb3_hybrid import HybridPPO

PRESET = {"preset": "auto", "n_envs": 8, "n_steps": 64, "n_epochs": 4, "seed": 0}


def entities(repeats: int) -> Rows:
    """Entities, on PowerBudget | measure | first | second | ratio"""

    def build(users: int, **options: bool) -> HybridPPO:
        return HybridPPO("HybridPolicy", partial(power_budget.PowerBudget, users=users), **PRESET, **options).learn(1)

    models = [build(20, force_autograd=forced) for forced in (True, False)]
    updates = {str(i): lambda model=model: model.train() or 512 for i, model in enumerate(models)}
    costs = time_in_turns(updates, repeats).values()
    yield ["an update with 20 rows, µs a step: autograd; engine", *(f"{median(c):.0f}" for c in costs), ratio(*costs)]

    models, peaks = [], []
    for users in 500, 50:
        tracemalloc.start()
        models.append(build(users))
        peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
    costs = time_in_turns({str(i): learning(model) for i, model in enumerate(models)}, repeats).values()
    yield ["training, µs a step: 500 rows; 50", *(f"{median(cost):,.0f}" for cost in costs), ratio(*costs)]
    yield ["peak MB that it allocates: 500 rows; 50", *(f"{peak:.0f}" for peak in peaks), f"{peaks[0] / peaks[1]:.1f}×"]


def agents(repeats: int) -> Rows:
    """A game, with 8 copies | agents | µs for each agent's step, as it comes | through SuperSuit | ratio"""
    from teams import through_supersuit

    class Devices(edge_team.EdgeTeam):
        """Without the server, since SuperSuit cannot pad a Dict."""

        def __init__(self, n: int):
            super().__init__(n)
            self.possible_agents, self.render_mode = self.devices, None
            self.active_when = {key: rule for key, rule in self.active_when.items() if key != "server_ghz"}

        def step(self, actions: dict) -> tuple[dict, ...]:
            results = super().step(actions | {"server": {"awake": 1, "server_ghz": [2.0]}})
            return tuple({agent: each[agent] for agent in self.devices} for each in results)

        def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, ...]:
            return tuple({agent: each[agent] for agent in self.devices} for each in super().reset(seed))

    for n in 5, 50:
        ours = learning(HybridPPO("HybridPolicy", partial(Devices, n), **PRESET))
        theirs = HybridPPO("HybridPolicy", through_supersuit(Devices(n), 8), **PRESET | {"n_envs": None})
        costs = time_in_turns({"ours": lambda w=ours, n=n: n * w(), "theirs": learning(theirs)}, repeats).values()
        yield [n, *(f"{median(cost):.0f}" for cost in costs), ratio(*costs)]
