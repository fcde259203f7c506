"""The distribution of choices that are drawn in turn, against a sum over every action."""

import math

import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Discrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.distributions import kl_divergence

from sb3_hybrid import HybridActionSpace
from sb3_hybrid.actions.constraints.masks import MASK_KEY, TABLES_KEY, Masks
from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.distributions.followers import CONTEXT_SIZE, FollowerNet, OptionScores, gumbel_noise
from sb3_hybrid.distributions.hybrid import HybridDistribution
from sb3_hybrid.distributions.tensor_layout import TensorLayout
from tests.random_spaces import TANGLED, Referee, constrained_spaces, seeded


def random_distribution(space, masks, batch, seed):
    """One random distribution, ``batch`` times over."""
    th.manual_seed(seed)
    layout, routing = TensorLayout(space.layout), space.layout.routing
    net = FollowerNet(space.layout)
    net.readout.data.normal_(0, 0.15)
    entries = {} if masks is None else Masks(space.layout).entries([masks])
    mask, tables = (th.as_tensor(entries[key]) if entries else None for key in (MASK_KEY, TABLES_KEY))
    scores = OptionScores(layout, th.randn(1, routing.n_options), mask, tables, th.randn(1, CONTEXT_SIZE), net)
    mean, log_std = th.randn(1, routing.n_heads).expand(batch, -1), 0.3 * th.randn(routing.n_heads)
    return HybridDistribution(layout, scores.repeat(batch), mean, log_std)


def option_indices(referee, settings):
    return th.tensor([[value - referee.choices[path].start for path, value in each.items()] for each in settings])


def effective(referee, setting):
    return tuple(value if referee.is_active(path, setting) else None for path, value in setting.items())


def distinct_actions(referee, distribution):
    """One setting for each combination of the active choices. An inactive one takes its likeliest option."""
    choices = option_indices(referee, referee.settings)
    own = distribution.option_log_probs_given(choices).gather(
        1, choices + distribution.layout.routing.choice_first_option
    )
    own = own * ~distribution.layout.routing.active_choices(choices)
    ranked = sorted(zip(own.sum(1).tolist(), referee.settings, strict=True), key=lambda pair: pair[0])
    return list({effective(referee, setting): setting for _, setting in ranked}.values())


@seeded(50)
@given(constrained_spaces(), st.integers(0, 100), st.booleans())
def test_log_probability_entropy_and_kl_are_those_of_the_joint_distribution(space, seed, masked):
    referee = Referee(space)
    referee.deal(np.random.default_rng(seed))
    masks = referee.masks if masked else None
    settings = distinct_actions(referee, random_distribution(space, masks, len(referee.settings), seed))
    p, q = (random_distribution(space, masks, len(settings), seed + i) for i in range(2))
    actions = CompactActions(option_indices(referee, settings), th.zeros(len(settings), p.layout.routing.n_columns))
    log_p, log_q = (each.log_prob_parts(actions).discrete for each in (p, q))
    probs = log_p.exp()
    assert probs.sum().item() == pytest.approx(1, abs=1e-5)
    assert (probs > 0).tolist() == [not masked or referee.allows(setting) for setting in settings]

    head, active = p.layout.routing.heads(actions.choices)
    normals = [
        th.distributions.Normal(each.mean.gather(1, head), each.log_std.gather(1, head).exp()) for each in (p, q)
    ]
    entropy, kl = p.entropy_parts(actions), p.kl_parts(q, actions)
    for estimate, exact in [
        (entropy.discrete, -log_p),
        (entropy.continuous, (normals[0].entropy() * active).sum(1)),
        (kl.discrete, log_p - log_q),
        (kl.continuous, (th.distributions.kl_divergence(*normals) * active).sum(1)),
    ]:
        assert (probs @ estimate).item() == pytest.approx((probs @ exact).item(), abs=1e-4, rel=1e-4)

    weights = list(p.scores.net.parameters())
    gradients = th.autograd.grad(kl_divergence(p, q).sum(), weights, create_graph=True)
    assert all(x.isfinite().all() for x in th.autograd.grad(sum(g.sum() for g in gradients), weights))  # as TRPO does


@seeded(15)
@given(constrained_spaces(), st.integers(0, 100))
def test_samples_are_legal_and_as_frequent_as_their_probabilities(space, seed):
    referee, n = Referee(space), 3000
    referee.deal(np.random.default_rng(seed))
    p = random_distribution(space, referee.masks, n, seed)
    selection = p.draw()
    probs = p.log_prob_parts(selection).discrete.exp().tolist()
    active = p.layout.routing.active_choices(selection.actions.choices)
    taken = th.where(active, selection.actions.choices, -1).numpy()
    _, rows, counts = np.unique(taken, axis=0, return_index=True, return_counts=True)
    for row, count in zip(rows, counts, strict=True):
        options = zip(referee.choices.items(), selection.actions.choices[row].tolist(), strict=True)
        assert referee.allows({path: choice.start + option for (path, choice), option in options})
        assert abs(count / n - probs[row]) < 4.5 * math.sqrt(probs[row] / n) + 1 / n


def test_the_deterministic_action_takes_the_likeliest_option_in_turn():
    space = HybridActionSpace(Tuple([Discrete(3)] * 3), drawn_after={"0": "1", "1": "2"})
    masks = {"1": [[1, 1, 1], [1, 0, 1], [1, 1, 1]], "0": [[1, 1, 1], [1, 1, 1], [0, 1, 1]]}
    entries = {key: th.as_tensor(value) for key, value in Masks(space.layout).entries([masks]).items()}
    preferences = th.tensor([[3.0, 1, 2, 0, 3, 2, 0, 1, 0]])
    scores = OptionScores(TensorLayout(space.layout), preferences, entries[MASK_KEY], entries[TABLES_KEY])
    assert scores.pick().tolist() == [[2, 2, 1]]


def test_a_follower_sees_its_active_leaders_only():
    p = random_distribution(TANGLED, None, 4, seed=0)
    # The choices are a, b, c and d. b leads c, and is inactive when a is 0.
    log_probs = p.option_log_probs_given(th.tensor([[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0], [1, 1, 0, 0]]))
    of_c = log_probs[:, TANGLED.layout.options_of(2)]
    th.testing.assert_close(of_c[0], of_c[1])
    assert (of_c[2] - of_c[3]).abs().max() > 0.1


@pytest.mark.slow
def test_picking_can_be_exported():
    referee = Referee(TANGLED)
    referee.deal(np.random.default_rng(0))
    scores = random_distribution(TANGLED, referee.masks, 5, seed=0).scores

    class Picker(th.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = scores.net

        def forward(self, *inputs):
            return OptionScores(scores.layout, *inputs, self.net).pick()

    inputs = (scores.scores, scores.mask, scores.tables, scores.context)
    graph = th.export.export(Picker(), inputs).module()
    others = (scores.scores + gumbel_noise(scores.scores), *inputs[1:])
    assert graph(*others).tolist() == Picker()(*others).tolist() != Picker()(*inputs).tolist()
