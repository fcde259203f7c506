"""The applied envs: their physics, their rules, and the workarounds that the constraints are compared with."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from examples.envs import harvesting, inventory, job_shop, microgrid, offloading, power_budget, unit_commitment
from sb3_hybrid import HybridPPO, trace

ENVS = {
    "Offloading-v0": offloading,
    "Microgrid-v0": microgrid,
    "Inventory-v0": inventory,
    "JobShop-v0": job_shop,
    "Harvesting-v0": harvesting,
    "PowerBudget-v0": power_budget,
}


def at_random(env, obs):
    return env.action_space.sample()


def play(env, rule, seed):
    """The ``(observation, reward, info)`` of each step of one episode."""
    env.action_space.seed(seed)
    (obs, _), steps, done = env.reset(seed=seed), [], False
    while not done:
        action = rule(env, obs)
        assert env.action_space.contains(action)
        obs, reward, done, _, info = env.step(action)
        assert env.observation_space.contains(obs)
        steps.append((obs, reward, info))
    return steps


def mean(env, rule, key=None, episodes=10):
    steps = [step for seed in range(episodes) for step in play(env, rule, seed)]
    return sum(info.get(key, 0) if key else reward for _, reward, info in steps) / episodes


def started(env, **state):
    env.reset(seed=0)
    vars(env).update(state)
    return env


def action(env, **values):
    numbers = {key: value if isinstance(value, int) else np.float32(value) for key, value in values.items()}
    return env.action_space.sample() | numbers


@pytest.mark.parametrize("name", ENVS)
def test_a_seed_fixes_the_episode(name):
    env = gym.make(name)
    first, other, again = (play(env, at_random, seed) for seed in (0, 1, 0))
    assert data_equivalence(first, again, exact=True)
    assert len(first) == len(other) and not np.array_equal(first[-1][0], other[-1][0])


@pytest.mark.parametrize("name", ENVS)
def test_the_rule_beats_random_play(name):
    env, rule = gym.make(name), ENVS[name].rule
    assert mean(env, rule) > mean(env, at_random)
    assert mean(env, rule, "is_success") >= 0.6 > 0.3 >= mean(env, at_random, "is_success")


@pytest.mark.parametrize("name", ["Microgrid-v0", "Inventory-v0"])
def test_planning_pays(name):
    env, module = gym.make(name), ENVS[name]
    myopic = mean(env, module.myopic_rule)
    assert mean(env, module.rule) > myopic + 0.15 * abs(myopic)


@pytest.mark.parametrize(
    ("values", "energy", "delay", "missed"),
    [
        ({"place": 0, "cpu_hz": [1e9]}, 0.2, 0.2, False),
        ({"place": 0, "cpu_hz": [5e8]}, 0.125 * 0.3, 0.3, True),  # abandoned at the deadline
        ({"place": 1, "transmit_watts": [0.3]}, 0.4 * 0.1, 0.1 + 0.02 + 0.05, False),  # 2 bits a hertz
        ({"place": 2, "transmit_watts": [0.3]}, 0.4 * 0.2, 0.2 + 0.01 + 0.02, False),  # 1 bit a hertz
    ],
)
def test_offloading_energy_and_delay(values, energy, delay, missed):
    task = [4e5, 2e8, 0.3, 1e-12, 1e-12 / 3, 0.02, 0.01, 50]
    env = started(offloading.Offloading(miss_penalty=3), tasks=[task, task], gain_errors=[1])
    _, reward, _, _, info = env.step(action(env, **values))
    assert info == pytest.approx({"energy": energy, "delay": delay, "missed": missed})
    assert reward == pytest.approx(-energy - 3 * missed)


def test_the_offloading_rule_trades_deadlines_for_energy_by_the_penalty():
    cheap, dear, free = (offloading.Offloading(miss_penalty=penalty) for penalty in (0.05, 1, 0))
    missed = [mean(env, offloading.rule, "missed") for env in (cheap, dear, free)]
    assert missed[0] > missed[1] >= missed[2]
    assert mean(cheap, offloading.rule, "energy") < mean(dear, offloading.rule, "energy")
    assert mean(free, offloading.rule) == pytest.approx(-mean(free, offloading.rule, "energy"))


@pytest.mark.parametrize(
    ("load", "values", "charge", "cost"),
    [
        (100, {"battery": 1, "charge_kw": [100], "generator": 0}, 20 + 50 * 0.95, 15),  # the grid's limit
        (100, {"battery": 2, "discharge_kw": [100], "generator": 0}, 0, 8.1 + 19 * 0.02),
        (200, {"battery": 0, "generator": 1, "generator_kw": [40]}, 20, 15 + (9.6 + 6 + 10) + 10 * 2),
    ],
)
def test_microgrid_balance(load, values, charge, cost):
    env = started(microgrid.Microgrid(), hours=[[load, 0, 0.1, 1]] * 2, charge=20.0)
    obs, reward, *_ = env.step(action(env, **values))
    assert (obs[2], reward) == pytest.approx((charge, -cost))


def test_a_larger_battery_saves_money():
    none, small, large = (mean(microgrid.Microgrid(battery=kwh), microgrid.rule) for kwh in (0, 100, 400))
    assert none < small < large


@pytest.mark.parametrize(("supplier", "lead_days", "paid"), [(1, 5, 150 + 600), (2, 1, 40 + 800)])
def test_an_order_is_paid_at_once_and_arrives_after_its_lead_time(supplier, lead_days, paid):
    env = started(inventory.Inventory(), stock=0.0, demands=[0.0] * inventory.DAYS)
    steps = [env.step(inventory.order(supplier, 100))] + [env.step(inventory.order(0)) for _ in range(4)]
    assert steps[0][1] == -paid
    assert [obs[0] for obs, *_ in steps] == [0] * (lead_days - 1) + [100] * (6 - lead_days)


@pytest.mark.parametrize("name", ["JobShop-v0", "Harvesting-v0", "PowerBudget-v0"])
def test_a_workaround_changes_nothing_for_legal_actions(name):
    declared, workaround = gym.make(name), gym.make(name, constrained=False)
    steps = play(workaround, ENVS[name].rule, 0)
    assert data_equivalence(steps, play(declared, ENVS[name].rule, 0), exact=True)
    assert not any(info.get("illegal") for *_, info in steps)
    assert not any(map(workaround.has_wrapper_attr, ["drawn_after", "action_masks", "action_bounds", "sums_to"]))


def test_a_wrong_machine_is_replaced_and_penalised_outside_the_cost():
    results = []
    for machine in (1, 3):
        env = started(job_shop.JobShop(constrained=False, penalty=7))
        env.waiting[0, 2:] = [0, 1, 0, 0, 0]
        results.append(env.step(action(env, job=0, machine=machine, speed=[1])))
    (obs, reward, *_, info), (other_obs, other_reward, *_, other_info) = results
    assert np.array_equal(obs, other_obs) and other_info == {"cost": info["cost"], "illegal": True}
    assert other_reward == pytest.approx(reward - 7)


def test_overspending_is_clipped_and_penalised_outside_the_kilobits():
    env = started(harvesting.Harvesting(constrained=False, penalty=100), charge=0.0065, gains=[1e-12] * 2, harvests=[0])
    obs, reward, _, _, info = env.step(action(env, radio=1, joules=[0.0165]))
    assert (obs[0], reward, info["kilobits"], info["illegal"]) == pytest.approx((0, 399, 400, True))


def test_clipping_serves_the_first_users():
    env = started(power_budget.PowerBudget(constrained=False), queues=np.full(5, 25.0), gains=np.full((2, 10), 1e-12))
    # 12, 4 and 4 watts fit, and carry 20, 10 and 10 kilobits
    assert env.step(action(env, band=0, watts=[12, 4, 9, 9, 9]))[4] == pytest.approx({"backlog": 5 * 25 - 40})


@pytest.mark.parametrize("watts", [0, 1, 4, 20])
def test_powers_are_scaled_to_the_budget(watts):
    env = started(
        power_budget.PowerBudget(constrained=False, rescale=True),
        queues=np.full(5, 25.0),
        gains=np.full((2, 10), 1e-12),
    )
    assert env.step(action(env, band=0, watts=[watts] * 5))[4] == pytest.approx({"backlog": 5 * (25 - 10)})


@pytest.mark.parametrize("name", ["JobShop-v0", "Harvesting-v0", "PowerBudget-v0"])
def test_a_declared_constraint_leaves_the_env_nothing_to_repair(name):
    def is_illegal(constrained):
        env = gym.make(name, constrained=constrained)
        model = HybridPPO("HybridPolicy", env, n_steps=64, n_epochs=1, seed=0).learn(64)
        steps = trace(model, env, seed=0, deterministic=False)
        if "info.illegal" in steps:
            return steps["info.illegal"].any()
        return not np.allclose(steps.filter(like="action.watts").sum(axis=1), 20)

    assert is_illegal(constrained=False) and not is_illegal(constrained=True)


def test_unit_commitment_pays_for_a_start_once_and_stores_its_surplus():
    env = started(unit_commitment.UnitCommitment(), loads=[100, 170, 0], charge=0.0)
    both = {"on": np.int8([1, 1, 0]), "mw": np.float32([100, 20, 50])}
    hourly = 20 * 100 + 300 + 35 * 20 + 200
    assert env.step(both)[1] == -hourly - 600 and env.charge == pytest.approx(19)
    assert env.step(both)[1] == pytest.approx(-hourly - 300 * (50 - 19 * 0.95))
    assert mean(env, unit_commitment.rule, "unserved") < 1 < mean(env, at_random, "unserved")
