import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from torch.nn.utils import parameters_to_vector

from sb3_hybrid import HybridPPO, HybridSAC, evaluate, save_for_hub
from sb3_hybrid.hub.restoring import restore_model
from tests.toy_envs import AnySpaceEnv

BUDGETS = [(HybridPPO, 100_000), pytest.param(HybridSAC, 20_000, marks=pytest.mark.slow)]


class Throttle(AnySpaceEnv):
    """Each of 4 steps earns √x and burns x, so a limit of 1 is best met by x = 1/4, which earns 2."""

    def __init__(self, reward_unit=1.0, cost_unit=1.0, idle_burn=0.0):
        super().__init__(Tuple((Discrete(2), Box(0, 1, (1,)))))
        self.units, self.idle_burn = (reward_unit, cost_unit), idle_burn

    def step(self, action):
        self.steps += 1
        x = float(action[1][0])
        info = {"fuel": (x + self.idle_burn) * self.units[1]}
        return np.float32([self.steps / 4, 0]), np.sqrt(x) * self.units[0], self.steps == 4, False, info

    def reset(self, **kwargs):
        super().reset(**kwargs)
        return np.zeros(2, np.float32), {}


def trained(algorithm, budget, limit, **kwargs):
    model = algorithm("HybridPolicy", lambda: Throttle(**kwargs), preset="auto", cost_limits={"fuel": limit}, seed=0)
    stats = evaluate(model.learn(budget, log_interval=None), Throttle(**kwargs), 2, metrics=["fuel"])
    return model, stats.returns.mean, stats.metrics["fuel"].mean


@pytest.mark.parametrize(("algorithm", "budget"), BUDGETS)
def test_the_limit_is_met_at_the_optimum_in_any_units(algorithm, budget):
    model, earned, burnt = trained(algorithm, budget, 1e-3, reward_unit=1e3, cost_unit=1e-3)
    assert burnt < 1.05e-3 and earned > 0.95 * 2e3
    assert model.cost_multipliers["fuel"] == pytest.approx(1e6, rel=0.5)  # the slope of √x at 1/4


def test_a_slack_limit_costs_nothing():
    model, earned, _ = trained(HybridPPO, 30_000, 5.0)
    assert model.cost_multipliers == {"fuel": 0} and earned > 3.95


def test_a_limit_that_cannot_be_met_is_reported_with_the_least_cost():
    with pytest.warns(UserWarning, match=r"limit of 1 on 'fuel' was not met.* least reached was 2\.?[01]?"):
        trained(HybridPPO, 30_000, 1.0, idle_burn=0.5)


@pytest.mark.filterwarnings("ignore:The limit")
def test_sacs_early_exploration_does_not_drive_the_price_up():
    prices = []

    def note_price(*_):
        prices.append(model.cost_multipliers["fuel"])
        return True

    limits = {"fuel": 0.1}  # far below what random play burns
    model = HybridSAC("HybridPolicy", Throttle(), cost_limits=limits, learning_starts=4000, seed=0)
    model.learn(4000, note_price)
    assert 0 < max(prices[:1999]) < prices[-1] / 10


@pytest.mark.parametrize("share", [0.25, 0])
def test_sac_can_end_on_the_mean_of_its_last_actors(share):
    actors = []

    def note_actor(*_):
        actors.append(parameters_to_vector(model.actor.parameters()).detach().numpy())
        return True

    model = HybridSAC(
        "HybridPolicy", Throttle(), preset="auto", average_last=share, train_freq=2, trial_share=0, seed=0
    )
    for _ in range(2):  # each run has a mean of its own
        model.learn(200, note_actor)
        note_actor()
        mean, last = np.mean(actors[-51:-1], 0), actors[-2]
        assert not np.allclose(mean, last, atol=1e-5)
        np.testing.assert_allclose(actors[-1], mean if share else last, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The limit")
def test_sac_learns_again_after_an_interruption():
    def interrupt(*_):
        if model.num_timesteps == 400:
            raise KeyboardInterrupt
        return True

    model = HybridSAC("HybridPolicy", Throttle(), cost_limits={"fuel": 1}, learning_starts=9999, seed=0)
    with pytest.raises(KeyboardInterrupt):
        model.learn(1000, interrupt)
    assert model.learn(100).cost_multipliers["fuel"] > 0


def test_sac_is_judged_on_deterministic_play():
    model = HybridSAC("HybridPolicy", Throttle, preset="auto", cost_limits={"fuel": 0.1}, learning_starts=9999, seed=0)
    with pytest.warns(UserWarning, match="deterministic play costs"):
        model.learn(3200)


@pytest.mark.filterwarnings("ignore:The limit")
@pytest.mark.parametrize("algorithm", [HybridPPO, HybridSAC])
def test_multipliers_are_saved_and_shared(algorithm, tmp_path):
    model = trained(algorithm, 3000, 0.5)[0]
    assert model.cost_multipliers["fuel"] > 0
    model.save(tmp_path / "model")
    assert algorithm.load(tmp_path / "model").cost_multipliers == model.cost_multipliers
    save_for_hub(model, tmp_path / "hub", eval_env=Throttle(), n_eval_episodes=1)
    assert restore_model(tmp_path / "hub", Throttle()).cost_multipliers == model.cost_multipliers


def test_an_unknown_key_is_an_error_that_lists_those_seen():
    with pytest.raises(ValueError, match=r"'petrol'.*'fuel'"):
        HybridPPO("HybridPolicy", Throttle(), n_steps=64, cost_limits={"petrol": 1}).learn(64)


@pytest.mark.parametrize("limits", [4, ["fuel"], {"fuel": "low"}, {"fuel": np.nan}])
def test_bad_limits_are_refused(limits):
    with pytest.raises((TypeError, ValueError), match="cost_limits"):
        HybridPPO("HybridPolicy", Throttle(), cost_limits=limits)
