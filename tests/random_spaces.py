"""Hypothesis strategies for nested action spaces with rules, and a judge of the actions taken in them."""

import itertools

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from hypothesis import HealthCheck, Phase, assume, settings
from hypothesis import strategies as st

from sb3_hybrid import HybridActionSpace
from sb3_hybrid.actions.layout.tree import Tree
from tests.toy_envs import AnySpaceEnv


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        phases=[Phase.generate],
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


SHAPES = st.sampled_from([(), (1,), (3,), (2, 2)])
LEAVES = st.one_of(
    st.builds(Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(
        lambda n, start: MultiDiscrete(n, start=[start] * len(n)),
        st.lists(st.integers(1, 4), min_size=1, max_size=3),
        st.integers(-1, 1),
    ),
    st.builds(MultiBinary, st.sampled_from([1, 3, (2, 2)])),
    st.builds(lambda shape: Box(0, 1, shape, bool), SHAPES),
    st.builds(
        lambda low, width, shape, dtype: Box(low, low + width, shape, dtype),
        st.integers(-50, 50),
        st.sampled_from([0, 1, 7, 60]),
        SHAPES,
        st.sampled_from([np.float32, np.float64, np.int8, np.int64]),
    ),
    st.builds(lambda shape: Box(-0.05, 0.3, shape), SHAPES),
)


def _containers(children):
    lists = st.lists(children, min_size=1, max_size=3)
    return st.one_of(lists.map(Tuple), lists.map(OneOf), lists.map(lambda xs: Dict(list(zip("zam", xs, strict=False)))))


@st.composite
def hybrid_spaces(draw):
    native = Tuple(draw(st.lists(st.recursive(LEAVES, _containers, max_leaves=4), min_size=1, max_size=4)))
    tree = Tree(native)
    targets = [node.element_path(i) for node in tree.nodes.values() for i in range(node.size)]
    rules = {}
    for target in draw(st.lists(st.sampled_from(targets), max_size=4, unique=True)):
        others = [choice for choice in tree.choices if choice.path != target]
        for choice in draw(st.lists(st.sampled_from(others), min_size=1, max_size=2)) if others else []:
            values = st.integers(choice.start, choice.start + choice.n - 1)
            rules.setdefault(target, {})[choice.path] = draw(st.lists(values, min_size=1, max_size=3))
    try:
        return HybridActionSpace(native, rules)
    except ValueError as error:
        if "cycle" not in str(error) and "never be active" not in str(error):
            raise
        assume(False)


@st.composite
def constrained_spaces(draw):
    """Few enough choices to enumerate, with ``drawn_after`` and ``sums_to`` among the rules."""
    sizes = draw(st.lists(st.sampled_from([1, 2, 2, 3, 3, "bit"]), min_size=2, max_size=5))
    leaves = {
        name: MultiBinary(1) if size == "bit" else Discrete(size, start=draw(st.integers(-1, 1)))
        for name, size in zip(draw(st.permutations("abcde")), sizes, strict=False)
    }
    paths = [f"{name}[0]" if isinstance(leaf, MultiBinary) else name for name, leaf in leaves.items()]
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    native = Dict(leaves | {"w": Box(0, 2, (3,), dtype), "x": Box(-5, 5, (2,), dtype), "y": Box(-3, 9, (), np.int64)})
    choices = {choice.path: choice for choice in Tree(native).choices}

    def some(options, most):
        return draw(st.lists(st.sampled_from(options), max_size=most, unique=True)) if options else []

    def rule(among):
        values = {path: st.integers(choices[path].start, choices[path].start + choices[path].n - 1) for path in among}
        return {path: draw(st.lists(values[path], min_size=1, max_size=2)) for path in some(among, 2)}

    drawn_after = {path: leaders for i, path in enumerate(paths) if (leaders := some(paths[:i], 2))}
    rules = {path: rule(paths[:i]) for i, path in enumerate(paths) if draw(st.booleans())}
    rules |= {path: rule(paths) for path in some(["w", "w[0]", "w[2]", "x", "y"], 3)}
    total = draw(st.sampled_from([1.0, 0.7, (0, 1), (0.5, 1.5)]))
    try:
        return HybridActionSpace(native, rules, drawn_after=drawn_after or {paths[1]: paths[0]}, sums_to={"w": total})
    except ValueError as error:
        if "never be active" not in str(error):
            raise
        assume(False)


class Referee:
    """Deals random constraints for a ``constrained_spaces()`` space, and judges actions by reading its description."""

    def __init__(self, space):
        self.native, self.choices = space.native_space, {choice.path: choice for choice in space.layout.tree.choices}
        description = space.layout.description
        self.rules, self.leaders = description["active_when"], description["drawn_after"]
        self.totals = description["sums_to"]["w"]
        ranges = [range(choice.start, choice.start + choice.n) for choice in self.choices.values()]
        #: Every combination of the choices' values, in the order of the layout's choices.
        self.settings = [dict(zip(self.choices, values, strict=True)) for values in itertools.product(*ranges)]

    def deal(self, rng):
        """Masks that allow at least one action, and bounds within which any active shares can meet their total."""
        while True:
            self.masks = {}
            for path, choice in self.choices.items():
                leaders = self.leaders.get(path, []) if rng.random() < 0.8 else []
                self.masks[path] = rng.random([*(self.choices[each].n for each in leaders), choice.n]) < 0.6
            linked = set(self.leaders).union(*self.leaders.values())
            for path in self.choices.keys() - linked:
                self.masks[path][rng.integers(self.choices[path].n)] = True
            if any(map(self.allows, self.settings)):
                break
        low = rng.uniform(-7, 4)
        self.bounds = {
            "w": (rng.uniform(-0.1, 0.2, 3), rng.uniform(1, 3, 3)),
            "x[1]": (low, low + (rng.uniform(2, 9) if low < -5 or rng.random() < 0.7 else 0)),
            "y": (low - 1.5, abs(low)),
        }

    def is_active(self, path, setting):
        rule = self.rules.get(path) or self.rules.get(path.partition("[")[0], {})
        return all(setting[other] in values and self.is_active(other, setting) for other, values in rule.items())

    def allows(self, setting):
        for path, mask in self.masks.items():
            axes = [*self.leaders.get(path, []), path][-mask.ndim :]
            if self.is_active(path, setting) and not mask[tuple(setting[a] - self.choices[a].start for a in axes)]:
                return False
        return True

    def check(self, action):
        assert self.native.contains(action), action
        setting = {path: int(np.ravel(action[path[0]])[0]) for path in self.choices}
        assert self.allows(setting), (action, self.masks)
        active = np.array([self.is_active(f"w[{i}]", setting) for i in range(3)])
        assert not active.any() or self.totals[0] - 1e-6 < action["w"][active].sum() < self.totals[1] + 1e-6, action
        for value, (low, high) in zip((action["w"], action["x"][1], action["y"]), self.bounds.values(), strict=True):
            exact = value.astype(np.float64)
            assert ((low <= exact) & (exact <= high)).all() or abs(exact - low) < 1e-6 > high - low, (action, low, high)


class RefereedEnv(AnySpaceEnv):
    """An env for a ``constrained_spaces()`` space, with masks and moving bounds. It fails on an illegal action."""

    def __init__(self, space):
        super().__init__(space.native_space)
        self.referee = Referee(space)
        self.active_when, self.drawn_after = self.referee.rules, self.referee.leaders
        self.sums_to = {"w": self.referee.totals}

    def action_masks(self):
        return self.referee.masks

    def action_bounds(self):
        return self.referee.bounds

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.referee.deal(self.np_random)
        return result

    def step(self, action):
        self.referee.check(action)
        self.referee.deal(self.np_random)
        return super().step(action)


#: One such space with a bit of everything: a chain, two leaders, a bit, and conditional choices and shares.
TANGLED = HybridActionSpace(
    Dict(
        a=Discrete(3),
        b=Discrete(2, start=1),
        c=Discrete(3),
        d=MultiBinary(1),
        w=Box(0, 2, (3,)),
        x=Box(-5, 5, (2,)),
        y=Box(-3, 9, (), np.int64),
    ),
    {"b": {"a": [1, 2]}, "w[0]": {"c": [0, 1]}, "x": {"d[0]": [1]}},
    drawn_after={"c": ["b", "a"], "d": "c"},
    sums_to={"w": 1.0},
)
