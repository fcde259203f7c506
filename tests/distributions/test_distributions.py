import math

import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from hypothesis import given
from stable_baselines3.common.distributions import kl_divergence
from torch.distributions import Bernoulli, Categorical, Normal

from sb3_hybrid import HybridActionSpace
from sb3_hybrid.distributions.hybrid import HybridDistribution
from sb3_hybrid.distributions.tensor_layout import TensorLayout
from tests.random_spaces import hybrid_spaces, seeded

UNIT = Box(-1, 1, (1,))


def random_inputs(space, batch, seed=0):
    th.manual_seed(seed)
    routing = space.layout.routing
    shapes = (batch, routing.n_options), (batch, routing.n_heads), (routing.n_heads,)
    return [(0.5 * th.randn(shape)).requires_grad_() for shape in shapes]


def make(space, logits, mean, log_std, mask=None):
    return HybridDistribution(TensorLayout(space.layout), *map(th.as_tensor, (logits, mean, log_std))).masked(mask)


def test_by_hand():
    space = HybridActionSpace(Tuple((Discrete(2), UNIT, UNIT)), "by_position")
    p = make(space, [[0.0, math.log(3)]], [[0.1, 0.5]], [0.0, math.log(0.5)])
    action = th.tensor([[-1, 1, 0.9, 1.0]])
    assert p.mode().tolist() == [[-1, 1, 0, 0.5]]
    # log 0.75, and -(1/2)·1² - log 0.5 - log √(2π)
    assert th.cat(p.log_prob_parts(action)).tolist() == pytest.approx([-0.287682, -0.725791], abs=1e-5)
    # 0.25·1.418939 + 0.75·0.725791
    assert th.cat(p.entropy_parts()).tolist() == pytest.approx([0.562335, 0.899078], abs=1e-5)
    assert th.cat(p.entropy_parts(action)).tolist() == pytest.approx([0.562335, 0.725791], abs=1e-5)
    # 0.25·log 0.5 + 0.75·log 1.5, and 0.25·0 + 0.75·(log 2 + (0.25 + 0.25) / 2 - 0.5)
    q = make(space, [[0.0, 0.0]], [[0.1, 0.0]], [0.0, 0.0])
    assert th.cat(p.kl_parts(q)).tolist() == pytest.approx([0.130812, 0.332360], abs=1e-5)
    assert kl_divergence(p, q).item() == pytest.approx(0.463172, abs=1e-5)


def test_against_torch():
    space = HybridActionSpace(Tuple((MultiDiscrete([3, 5]), MultiBinary(1), Box(-1, 1, (2,)))))

    def both(seed):
        logits, mean, log_std = random_inputs(space, 7, seed)
        parts = [Categorical(logits=logits[:, :3]), Categorical(logits=logits[:, 3:8])]
        parts += [Bernoulli(logits=logits[:, 9] - logits[:, 8])]
        return make(space, logits, mean, log_std), parts + [Normal(mean[:, i], log_std[i].exp()) for i in range(2)]

    (p, p_parts), (q, q_parts) = both(0), both(1)
    flat = p.sample()
    values = [flat[:, :3].argmax(1), flat[:, 3:8].argmax(1), (flat[:, 8] > 0).float(), flat[:, 9], flat[:, 10]]
    th.testing.assert_close(p.log_prob(flat), sum(d.log_prob(v) for d, v in zip(p_parts, values, strict=True)))
    th.testing.assert_close(p.entropy(), sum(d.entropy() for d in p_parts))
    th.testing.assert_close(kl_divergence(p, q), sum(map(th.distributions.kl_divergence, p_parts, q_parts)))


def test_by_monte_carlo_with_nested_rules_and_a_mask():
    native = Dict(verb=Discrete(3), hand=Discrete(2), power=Box(-1, 1, (2,)), tool=OneOf((UNIT, Discrete(4))), x=UNIT)
    rules = {"hand": {"verb": [1, 2]}, "power": {"hand": [1], "tool": [0, 1]}, "tool": {"verb": [0, 2]}}
    space, n = HybridActionSpace(native, rules), 60_000
    mask = th.ones(1, 11)
    mask[0, 5] = 0
    p, q = (
        make(space, logits.expand(n, -1), mean.expand(n, -1), log_std, mask)
        for logits, mean, log_std in (random_inputs(space, 1, seed) for seed in (0, 1))
    )
    actions = p.sample()
    for estimates, exact in [
        (-th.stack(p.log_prob_parts(actions)), p.entropy_parts()),
        (th.stack(p.entropy_parts(actions)), p.entropy_parts()),
        (th.stack(p.log_prob_parts(actions)) - th.stack(q.log_prob_parts(actions)), p.kl_parts(q)),
    ]:
        assert ((estimates.mean(1) - th.stack(exact)[:, 0]).abs() < 4 * estimates.std(1) / n**0.5).all()
    taken = p.layout.choices(actions) + p.layout.routing.choice_first_option
    shares = th.bincount(taken.ravel()) / n
    assert shares[5] == 0
    th.testing.assert_close(shares, p.option_log_probs_given(taken)[0].exp(), atol=0.01, rtol=0)


@pytest.mark.parametrize("verb", [0, 1])
def test_inactive_parts_get_no_gradient(verb):
    native = Tuple((Discrete(2), Discrete(3), UNIT))
    space = HybridActionSpace(native, {"1": {"0": [1]}, "2": {"1": [2]}})
    logits, mean, log_std = inputs = random_inputs(space, 1)
    p, action = make(space, *inputs), th.as_tensor(space.encode((verb, 2, [0.3])))[None]
    (p.log_prob(action) + 0.1 * p.entropy_parts(action).joint).backward()
    assert (logits.grad[0, :2] != 0).all()
    for gradient in (logits.grad[0, 2:], mean.grad, log_std.grad):
        assert ((gradient != 0) == bool(verb)).all()


@seeded(60)
@given(hybrid_spaces())
def test_everything_is_finite_on_any_space_and_mask(space):
    inputs = random_inputs(space, 5)
    mask = th.rand(5, sum(choice.n for choice in space.layout.tree.choices[: space.layout.tree.n_k_way])) < 0.5
    p, q = make(space, *inputs, mask), make(space, *random_inputs(space, 5, seed=1), mask)
    actions = p.sample().detach()
    assert all(map(space.native_space.contains, space.decode_batch(actions.numpy())))
    for ours, theirs in zip(p.layout.compact(actions), space.layout.compact(actions.numpy()), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    total = (p.log_prob(actions) + p.log_prob(th.zeros_like(actions)) + p.entropy() + kl_divergence(p, q)).sum()
    gradients = th.autograd.grad(total, inputs, create_graph=True)
    curvatures = th.autograd.grad(sum(g.sum() for g in gradients), inputs)  # TRPO needs these
    assert all(x.isfinite().all() for x in (total, *gradients, *curvatures))
    assert (p.log_prob(actions) > -1e4).all()
