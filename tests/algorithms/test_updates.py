"""Targets and losses against numbers worked out by hand, on linear networks with set weights."""

import math

import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Discrete, Tuple

from sb3_hybrid import PDQN, HybridActionWrapper, HybridDDPG, HybridSAC, HybridTD3
from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.buffers.replay import HybridReplaySamples
from sb3_hybrid.distributions.losses import critic_loss, ranking_loss, sampled_choice_loss, soft_choice_loss
from sb3_hybrid.policies.actor import inverting_clamp, squashed_gaussian
from tests.algorithms.helpers import make, unit, weights
from tests.toy_envs import AnySpaceEnv, CueEnv

# The first critic is Q(k, p) = (1, 2, 3)[k] + (2, -1, 1)[k]·p, and the second adds (1, -1, 0)[k].
# With the actor's parameters, the first gives (2, 2.5, 3) and the second (3, 1.5, 3).
PARAMETERS = [0.5, -0.5, 0.0]
PROBS = [0.2, 0.5, 0.3]
STD = 0.5


class Maskable(AnySpaceEnv):
    def __init__(self):
        super().__init__(Tuple((Discrete(3), unit(3))))

    def action_masks(self):
        return np.ones(3, bool)


def set_up(algorithm, **kwargs):
    env = HybridActionWrapper(Maskable(), "by_position")
    model = make(algorithm, env, gamma=0.5, policy_kwargs={"net_arch": [], **kwargs.pop("policy", {})}, **kwargs)
    for weight in model.policy.parameters():
        weight.data.zero_()
    tables = th.tensor([[1.0, 2, 3, 2, -1, 1], [2, 1, 3, 2, -1, 1]])
    for critic in model.critic, model.critic_target:
        critic.weight_0.data[:, -6:, 0] = tables[: critic.n_critics]
    logits = np.log(PROBS).tolist()
    outputs = {HybridSAC: [*logits, *np.arctanh(PARAMETERS), *[math.log(STD)] * 3], PDQN: PARAMETERS}
    for actor in model.actor, getattr(model, "actor_target", model.actor):
        actor.layers[0].bias.data[:] = th.tensor(outputs.get(algorithm, logits + PARAMETERS))
    model.learn(0)
    model.train(0)
    return model


def backend(model):
    backend = model._autograd_backend()
    backend.begin(model._settings())
    return backend


def observations(model, mask=(1, 1, 1), n=2):
    return {
        key: th.tensor([mask] * n) if key == "action_mask" else th.zeros(n, 2) for key in model.observation_space.spaces
    }


def batch(model, mask=(1, 1, 1), discounts=None):
    """Option 0 with 1.0 earns 1 and goes on; option 2 with -1.0 earns 4 and ends."""
    actions = CompactActions(th.tensor([[0], [2]]), th.tensor([[1.0], [-1.0]]))
    dones, rewards = th.tensor([[0.0], [1.0]]), th.tensor([[1.0], [4.0]])
    return HybridReplaySamples(observations(model), actions, observations(model, mask), dones, rewards, discounts)


@pytest.fixture
def no_noise(monkeypatch):
    monkeypatch.setattr(th, "randn", th.zeros)


LOG_DENSITIES = [-math.log(STD * math.sqrt(2 * math.pi) * (1 - p**2)) for p in PARAMETERS]


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "mask", "next_value"),
    [
        (HybridSAC, {"entropy_in_target": False}, (1, 1, 1), 0.2 * 2 + 0.5 * 1.5 + 0.3 * 3),
        (HybridSAC, {"entropy_in_target": False}, (1, 0, 1), 0.4 * 2 + 0.6 * 3),
        (HybridSAC, {"entropy_in_target": False, "critic_reduction": "mean"}, (1, 1, 1), 0.5 + 1 + 0.9),
        (HybridSAC, {"entropy_in_target": False, "exact_target": False}, (0, 1, 0), 1.5),
        (
            HybridSAC,
            {"ent_coef_discrete": 0.3, "ent_coef_continuous": 0.7},
            (1, 1, 1),
            2.05 - np.dot(PROBS, 0.3 * np.log(PROBS) + 0.7 * np.array(LOG_DENSITIES)),
        ),
        (HybridSAC, {"entropy_in_target": False, "deterministic_target": True}, (1, 1, 1), 1.5),
        (HybridSAC, {"entropy_in_target": False, "deterministic_target": True}, (1, 0, 1), 3),
        (HybridTD3, {"target_policy_noise": 0}, (1, 1, 1), 1.5),
        (HybridTD3, {"target_policy_noise": 0}, (1, 0, 1), 3),
        (HybridDDPG, {}, (1, 1, 1), 2.5),
        (PDQN, {}, (1, 1, 1), 3),
        (PDQN, {}, (1, 1, 0), 2.5),
        (PDQN, {"policy": {"n_critics": 2}}, (1, 1, 0), 2),
    ],
)
def test_targets(no_noise, algorithm, kwargs, mask, next_value):
    model = set_up(algorithm, **kwargs)
    assert backend(model).targets(batch(model, mask)).ravel().tolist() == pytest.approx([1 + 0.5 * next_value, 4])


def test_targets_use_the_target_networks_and_n_step_discounts():
    model = set_up(HybridDDPG)
    for weight in (*model.actor.parameters(), *model.critic.parameters()):
        weight.data.zero_()
    assert backend(model).targets(batch(model, discounts=th.full((2, 1), 0.25))).ravel().tolist() == pytest.approx(
        [1.625, 4]
    )


def test_critic_loss_of_a_batch():
    model = set_up(HybridTD3, target_policy_noise=0)
    expected = ((3 - 1.75) ** 2 + (2 - 4) ** 2) / 2 + ((4 - 1.75) ** 2 + (2 - 4) ** 2) / 2
    assert backend(model).critic_loss(batch(model)).item() == pytest.approx(expected)


def test_target_smoothing_moves_the_parameter_and_never_the_choice():
    model = set_up(HybridTD3, target_policy_noise=100, target_noise_clip=0.25)
    values = backend(model).next_values(observations(model, n=200))
    assert [values.min().item(), values.max().item()] == pytest.approx([1.25, 1.75])


def actor_gradient(model, mask=(1, 1, 1)):
    loss = backend(model).actor_loss(observations(model, mask))
    return loss.item(), th.autograd.grad(loss, model.actor.layers[0].bias)[0].numpy()


def test_sac_actor_loss(no_noise):
    loss, gradient = actor_gradient(set_up(HybridSAC, ent_coef_discrete=0.3, ent_coef_continuous=0.7))
    values, parameters = np.array([2, 1.5, 3]), np.array(PARAMETERS)
    soft = values - 0.3 * np.log(PROBS)
    assert loss == pytest.approx(-np.dot(PROBS, soft) + np.mean(0.7 * np.array(LOG_DENSITIES) - values))
    assert np.sign(gradient[:3]).tolist() == [1, 1, -1]  # only the best option gains
    # Each option's parameter gets a third, whatever its probability
    assert gradient[3:6] == pytest.approx((1.4 * parameters - np.array([2, -1, 1]) * (1 - parameters**2)) / 3)
    assert gradient[6:] == pytest.approx([-0.7 / 3] * 3)


def test_td3_actor_loss():
    loss, gradient = actor_gradient(set_up(HybridTD3))
    ranking = (1.0 * (1 + math.log(0.2 / 0.3)) + 0.5 * (1 + math.log(0.5 / 0.3))) / 3
    assert loss == pytest.approx(ranking - 2.5)
    assert gradient == pytest.approx(np.array([1, 0.5, -1.5, -2 * 0.25, 0.25, -0.5]) / 3)


def test_pdqn_actor_loss():
    loss, gradient = actor_gradient(set_up(PDQN))
    assert loss == pytest.approx(-2.5)
    assert gradient == pytest.approx(np.array([-2 * 0.25, 0.25, -0.5]) / 3)


@pytest.mark.parametrize("algorithm", [HybridSAC, HybridTD3, PDQN])
def test_a_masked_option_gets_no_gradient(algorithm):
    gradient = actor_gradient(set_up(algorithm), mask=(1, 1, 0))[1].reshape(-1, 3)
    assert (gradient[:, 2] == 0).all()
    assert (gradient[:, :2] != 0).all()


@pytest.mark.parametrize(("discrete", "continuous", "signs"), [(0.99, -3, [1, -1]), (0.5, 0.6, [-1, 1])])
def test_each_temperature_moves_towards_its_own_target(no_noise, discrete, continuous, signs):
    model = set_up(HybridSAC, target_entropy_discrete=discrete, target_entropy_continuous=continuous)
    before = model.temperatures.values(1)
    actor_gradient(model)
    assert np.sign(np.subtract(model.temperatures.values(1), before)).tolist() == signs


def test_the_discrete_target_counts_only_legal_options():
    model = set_up(HybridSAC, target_entropy_discrete=0.9, ent_coef_continuous=lambda progress: 2 * progress)
    actor_gradient(model, mask=(0, 1, 0))
    assert model.temperatures.values(0.25) == pytest.approx([0.1, 0.5])


def test_actor_and_targets_wait_for_the_delay():
    model = make(HybridTD3, CueEnv(), tau=0.25).learn(20)
    networks = model.actor, model.critic, model.actor_target, model.critic_target
    start = [weights(network) for network in networks]
    model.train(1, 8)
    assert [(weights(n) != w).any() for n, w in zip(networks, start, strict=True)] == [False, True, False, False]
    model.train(1, 8)
    for network, target, old in zip(networks[:2], networks[2:], start, strict=False):
        assert (weights(network) != old).any()
        assert weights(target) == pytest.approx(0.75 * old + 0.25 * weights(network), abs=1e-6)


def test_an_error_that_a_group_shares_counts_for_less():
    shared, opposed = th.tensor([3.0, 3, -1, -1]).view(1, 4, 1), th.tensor([3.0, -3, 1, -1]).view(1, 4, 1)
    assert [critic_loss(errors, 2, 0.1).item() for errors in (shared, opposed)] == pytest.approx([0.5, 5])


def test_ranking_loss_is_zero_past_the_margin_and_skips_zero_weights():
    scores = th.tensor([[2.0, 0.5, 0], [0, 1, 5]])
    values = th.tensor([[3.0, 1, 2], [3, 1, 9]])
    assert ranking_loss(scores, values, th.tensor([[0.5, 0.25, 0.25], [0.5, 0.5, 0]])).tolist() == [0, 0.5 * 2 * 2]


def test_the_sampled_choice_loss_has_the_true_value_and_gradient_as_its_means():
    logits, values = th.tensor([0.3, -0.5, 1.0], requires_grad=True), th.tensor([1.0, 4, 2])
    log_probs = logits.log_softmax(0)
    pairs = th.cartesian_prod(th.arange(3), th.arange(3))
    chances = log_probs[pairs].sum(1).exp().detach()
    sampled = (chances * sampled_choice_loss(log_probs[pairs], values[pairs], 0.4)).sum()
    true = (log_probs.exp() * (0.4 * log_probs - values)).sum()
    th.testing.assert_close(sampled, true)
    th.testing.assert_close(*(th.autograd.grad(loss, logits, retain_graph=True) for loss in (sampled, true)))


@pytest.mark.parametrize(
    ("logits", "temperature", "expected"),
    [([2.0, 6.0], 0.5, [0, 0]), ([100.0, 0.0], 0.01, [0.75, -0.75]), ([100.0, 0.0], 0, [0.5, -0.5])],
)
def test_the_soft_choice_loss_rests_at_the_softmax_and_revives_a_better_option(logits, temperature, expected):
    logits = th.tensor([logits], requires_grad=True)
    soft_choice_loss(logits.log_softmax(1), th.tensor([[1.0, 3.0]]), temperature, th.ones(1, 2).bool()).backward()
    assert logits.grad[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_a_log_std_past_its_limit_still_has_a_gradient():
    log_std = th.tensor([9.0], requires_grad=True)
    value, log_density = squashed_gaussian(th.zeros(1), log_std, th.tensor([0.1]))
    log_density.backward()
    assert value.item() < 0.9 and log_std.grad.item() != 0


def test_the_gain_multiplies_the_critics_parameter_inputs():
    model = set_up(PDQN, policy={"critic_parameter_gain": 4})
    assert backend(model).next_values(observations(model)).tolist() == [1 + 4 * 2 * 0.5] * 2


def test_squashed_gaussian_matches_torch_and_stays_finite():
    mean, log_std, noise = th.tensor([0.3, -1.0, 50]), th.tensor([-1.0, 0.2, 0]), th.tensor([0.5, -0.7, 1])
    value, log_density = squashed_gaussian(mean, log_std, noise)
    normal = th.distributions.Normal(mean[:2], log_std[:2].exp())
    reference = th.distributions.TransformedDistribution(normal, th.distributions.TanhTransform())
    th.testing.assert_close(log_density[:2], reference.log_prob(value[:2]))
    assert value[2] == 1 and log_density.isfinite().all()


def test_inverting_clamp_turns_a_push_back_past_the_bound():
    values = th.tensor([0.5, 0.5, 2.0, 2.0], requires_grad=True)
    clamped = inverting_clamp(values)
    clamped.backward(th.tensor([-1.0, 1, -1, 1]))
    assert clamped.tolist() == [0.5, 0.5, 1, 1]
    assert values.grad.tolist() == [-0.25, 0.75, 0.5, 1.5]
