"""Envs of many users that draw their declarations at random, and fail on any action that breaks one of them."""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, MultiBinary, MultiDiscrete, Sequence
from hypothesis import strategies as st

FEATURES = ["entities", "present", "reward", "identity", "masks", "bounds", "totals", "sets", "exact", "followers"]
RELATIONS = ["entities", "pairs", "present", "graph", "list", "masks", "bounds", "totals", "different", "sets", "rules"]


class Crowd(gym.Env):
    """
    Users are switched on, and share watts and whole blocks. Each picks a server, and one of each is picked to pair up.

    :param features: Some of ``FEATURES``.
    """

    def __init__(self, *features, users=4, servers=3):
        self.features, self.users, self.servers = set(features), users, servers
        if "entities" not in features:
            self.features -= {"present", "reward", "identity"}
        self.observation_space = Dict(
            needs=Box(0, 1, (users, 2)), loads=Box(0, 1, (servers,)), here=MultiBinary(users), clock=Discrete(6)
        )
        self.action_space = Dict(
            on=MultiBinary(users),
            watts=Box(0, 3, (users,)),
            blocks=Box(0, 9, (users,), np.int64),
            server=MultiDiscrete([servers] * users),
            lead=Discrete(users + 1),
            partner=Discrete(servers),
            speed=Box(-1, 2, (1,)),
        )
        self.active_when = {f"watts[{user}]": {f"on[{user}]": [1]} for user in range(users)}
        self.sums_to = {"watts": (0, 2), "blocks": 7 if self.has("exact") and not self.has("totals") else (0, 7)}
        if self.has("sets"):
            self.sums_to["on"] = 2 if self.has("exact") and not self.has("totals") else (0, 2)
        if self.has("followers"):
            self.drawn_after = {"partner": "lead"}
        if self.has("entities"):
            self.active_when = {"watts": {"on": [1]}}
            user = {"observation": ["needs"], "action": ["on", "watts", "blocks", "server"], "chosen_by": {"lead": 1}}
            user |= {key: value for key, value in (("present", "here"), ("reward", "own")) if self.has(key)}
            server = {"observation": ["loads"], "chosen_by": ["server", "partner"], "identity": self.has("identity")}
            self.entities = {"user": user, "server": server}
        for name in "masks", "bounds", "totals":
            if self.has(name):
                setattr(self, f"action_{name}", self._answer(name))

    def has(self, feature):
        return feature in self.features

    def _answer(self, name):
        return {"masks": self._masks, "bounds": self._bounds, "totals": self._totals}[name]

    def _masks(self):
        return self.masks

    def _bounds(self):
        return {"watts": (0, self.most_watts), "blocks": (0, self.most_blocks)}

    def _totals(self):
        return self.totals

    def _deal(self):
        rng, users = self.np_random, self.users
        self.here, able = np.ones(users, bool), rng.random(users) < 0.6
        if self.has("present"):
            self.here = rng.random(users) < 0.6
        sure = rng.permutation(users)[:2]  # so that every total can be met
        self.here[sure] = able[sure] = True
        partners = rng.random((users + 1, self.servers) if self.has("followers") else self.servers) < 0.5
        partners[..., rng.integers(self.servers)] = True
        self.masks = {"on": np.column_stack([np.ones(users, bool), able]), "partner": partners}
        self.most_watts, self.most_blocks = rng.uniform(0.2, 3, users), rng.integers(4, 9, users)
        self.totals = {"watts": (0, rng.uniform(0, 2)), "blocks": int(rng.integers(8))}
        if self.has("sets"):
            self.totals["on"] = int(rng.integers(3)) if self.has("exact") else (0, int(rng.integers(3)))
        self.needs = np.float32(rng.random((users, 2)))
        loads = np.float32(rng.random(self.servers))
        return {"needs": self.needs, "loads": loads, "here": np.int8(self.here), "clock": self.time}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._deal(), {}

    def check(self, action):
        assert self.action_space.contains(action), action
        on, here = action["on"] == 1, self.here
        used = {"on": on.sum(), "watts": action["watts"][on].sum(dtype=np.float64), "blocks": action["blocks"].sum()}
        for path, total in (self.totals if self.has("totals") else self.sums_to).items():
            low, high = np.broadcast_to(total, 2)
            assert low - 1e-6 <= used[path] <= high + 1e-6, (path, total, action)
        assert not on[~here].any() and not action["blocks"][~here].any(), (here, action)
        assert action["lead"] == 0 or here[action["lead"] - 1], (here, action)
        if self.has("masks"):
            partners = self.masks["partner"][action["lead"]] if self.has("followers") else self.masks["partner"]
            assert self.masks["on"][on, 1].all() and partners[action["partner"]], (self.masks, action)
        if self.has("bounds"):
            assert (action["watts"] <= self.most_watts)[on].all() and (action["blocks"] <= self.most_blocks).all()

    def step(self, action):
        self.check(action)
        own = self.here * action["on"] * (self.needs[:, 0] - 0.5)
        self.time += 1
        return self._deal(), own.sum() + action["speed"][0], False, self.time == 5, {"own": own}


class Cells(gym.Env):
    """
    Each user picks a server and a peer, links to servers and shares out its load. A flat Box packs more for each.

    :param features: Some of ``RELATIONS``. The users are a graph, or else a list, or else arrays.
    """

    def __init__(self, *features, users=3, servers=4):
        has = self.has = set(features).__contains__
        self.users, self.servers, shape = users, servers, (users, servers)
        self.form = has("entities") and next((form for form in ("graph", "list") if has(form)), None)
        self.varies = has("entities") and (has("present") or self.form)
        needs = {"graph": Graph(Box(0, 1, (1,)), Box(0, 1, (2,))), "list": Sequence(Box(0, 1, (1,)), stack=True)}
        self.observation_space = Dict(
            needs=needs.get(self.form, Box(0, 1, (users, 1))),
            loads=Box(0, 1, (2 * servers + 1,)),
            gains=Box(0, 1, (*shape, 2)),
            noise=Box(0, 1, (users, users)),
            here=MultiBinary(users),
            open=MultiBinary(servers),
        )
        self.action_space = Dict(
            cell=MultiDiscrete([servers] * users, start=[1] * users),
            peer=MultiDiscrete([users] * users),
            order=MultiDiscrete([users] * users),
            links=MultiBinary(shape),
            shares=Box(0, 1, shape),
            packed=Box(0, 4, (2 * users + 1,), np.int64),
        )
        self.odd = f"packed[1:{2 * users}:2]"
        self.sums_to = {"shares": {"total": (0, 1) if has("totals") else 1, "axis": 1}, self.odd: 3}
        self.sums_to |= {"links": {"total": (0, 1), "axis": 0}} if has("sets") else {}
        self.all_different = ["cell", "order"] * has("different")
        if has("rules"):
            self.active_when = {f"shares[{i}]": {f"links[{i}]": [1]} for i in range(users * servers)}
        if has("entities"):
            user = {"observation": ["needs", "here"], "action": ["cell", "peer", self.odd, "packed[-3::-2]"]}
            user |= {"chosen_by": ["peer", "order"], "count": users}
            server = {"observation": ["loads[0:-1:2]", "loads[1::2]", "open"], "chosen_by": ["cell"]}
            if has("pairs"):
                user["pairs"] = {"server": {"observation": ["gains"], "action": ["links", "shares"]}}
                user["pairs"]["user"] = {"observation": ["noise"]}
                self.active_when = {"shares": {"links": [1]}} if has("rules") else {}
            else:
                user["action"] += ["links", "shares"]
            if has("present"):
                server["present"] = "open"
                user["present"] = None if self.form else "here"
            self.entities = {"user": user, "server": server}
        for name in (name for name in ("masks", "bounds", "totals") if has(name)):
            setattr(self, f"action_{name}", partial(getattr, self, name))

    def _deal(self):
        rng, users, servers = self.np_random, self.users, self.servers
        n_here = rng.integers(1, users + 1) if self.varies else users
        self.here = np.arange(users) < n_here if self.form else rng.permutation(users) < n_here
        cells, self.open = rng.permutation(servers)[:users], rng.random(servers) < 0.5
        self.open[cells[self.here] if self.has("present") and self.varies else slice(None)] = True
        self.masks = {"cell": rng.random((users, servers)) < 0.3, "order": rng.random((users, users)) < 0.3}
        self.masks["cell"][np.arange(users), cells] = True
        self.masks["order"][np.arange(n_here if self.has("different") else users), self._some_order()] = True
        self.bounds = {self.odd: (0, rng.integers(3, 5, users))}
        self.totals = {"shares": rng.random(users)} | (
            {"links": (0, np.arange(servers) % 2)} if self.has("sets") else {}
        )
        parts = {key: self.observation_space[key].shape for key in ("loads", "gains", "noise")}
        seen = {key: rng.random(shape, np.float32) for key, shape in parts.items()}
        needs, links = rng.random((users, 1), np.float32), rng.integers(n_here, size=(rng.integers(3 * users), 2))
        graph = GraphInstance(needs[:n_here], rng.random((len(links), 2), np.float32), links)
        needs = {"graph": graph, "list": graph.nodes}.get(self.form, needs)
        return seen | {"needs": needs, "here": np.int8(self.here), "open": np.int8(self.open)}

    def _some_order(self):
        here = np.flatnonzero(self.here)
        return self.np_random.permutation(here) if self.has("different") else self.np_random.choice(here, self.users)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._deal(), {}

    def check(self, action):
        assert self.action_space.contains(action), action
        has, here, cells, order, links = self.has, self.here, action["cell"] - 1, action["order"], action["links"] == 1
        ranked = order[: here.sum() if has("different") else None]
        assert self.open[cells[here]].all() and here[action["peer"][here]].all() and here[ranked].all(), action
        if has("different"):
            assert len(set(cells[here])) == here.sum() and len(set(order)) == self.users, action
        if has("masks"):
            assert self.masks["cell"][here, cells[here]].all(), (self.masks, action)
            assert self.masks["order"][np.arange(len(ranked)), ranked].all(), (self.masks, action)
        there = here[:, None] & (self.open | (not has("pairs")))
        used = there & (links | (not has("rules")))
        assert not links[~there].any() and not action["shares"][~used].any(), action
        wanted = self.totals["shares"] if has("totals") else 1
        np.testing.assert_allclose(action["shares"].sum(1), wanted * used.any(1), atol=1e-5)
        odd = action["packed"][1::2]
        assert odd[here].sum() == odd.sum() == 3 and (not has("bounds") or (odd <= self.bounds[self.odd][1]).all())
        assert not has("sets") or (links.sum(0) <= (self.totals["links"][1] if has("totals") else 1)).all(), action

    def step(self, action):
        self.check(action)
        self.time += 1
        return (
            self._deal(),
            float(action["shares"][0, 0] + action["cell"][0]),
            False,
            self.time == 5,
            {"own": 1.0 * self.here},
        )


def _drawn(env_class, names, always, users):
    return st.builds(
        lambda features, users: env_class(*always, *(name for name, has in features.items() if has), users=users),
        st.fixed_dictionaries(dict.fromkeys(names, st.booleans())),
        users,
    )


def crowds(*always):
    return _drawn(Crowd, FEATURES, always, st.integers(2, 6)) | _drawn(Cells, RELATIONS, always, st.integers(2, 4))
