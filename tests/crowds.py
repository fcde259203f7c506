"""An env of many users that draws its declarations at random, and fails on any action that breaks one of them."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from hypothesis import strategies as st

FEATURES = ["entities", "present", "reward", "identity", "masks", "bounds", "totals", "sets", "exact", "followers"]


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


def crowds(*always):
    return st.builds(
        lambda features, users: Crowd(*always, *(name for name, has in features.items() if has), users=users),
        st.fixed_dictionaries(dict.fromkeys(FEATURES, st.booleans())),
        st.integers(2, 6),
    )
