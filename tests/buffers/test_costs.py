import pytest

from sb3_hybrid import HybridPPO, HybridSAC, evaluate
from tests.actions.helpers import SIMPLE
from tests.toy_envs import AnySpaceEnv


class Plant(AnySpaceEnv):
    """An episode burns 6 in one turbine, and reports nothing for the other."""

    def step(self, action):
        return *super().step(action)[:4], {"fuel": {"GT1": 2.0, "GT2": None}}


@pytest.mark.parametrize(("algorithm", "options"), [(HybridPPO, {"n_steps": 64}), (HybridSAC, {"learning_starts": 99})])
def test_costs_are_read_from_a_nested_info(algorithm, options):
    limits = {"fuel.GT1": 1, "fuel.GT2": 1}
    model = algorithm("HybridPolicy", Plant(SIMPLE), cost_limits=limits, force_autograd=True, seed=0, **options)
    with pytest.warns(UserWarning, match="'fuel.GT1' was not met.* cost 6 on average") as caught:
        model.learn(64)
    assert len(caught) == 1
    assert evaluate(model, Plant(SIMPLE), 1).episodes[0].metrics == {"fuel.GT1": 6, "fuel.GT2": 0}
