"""Hypothesis strategies for nested action spaces with rules."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from hypothesis import HealthCheck, assume, settings
from hypothesis import strategies as st

from sb3_hybrid import HybridActionSpace
from sb3_hybrid.actions.tree import Tree


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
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
