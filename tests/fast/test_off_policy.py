import copy

import numpy as np
import pytest
import torch as th
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn

from sb3_hybrid import PDQN, HybridActionWrapper, HybridSAC, HybridTD3
from sb3_hybrid.policies.candidates import Candidates, CandidateSource, list_settings
from tests.algorithms.helpers import OURS, layout_env, make, weights
from tests.crowds import crowds
from tests.fast.helpers import assert_same_state, disturb, random_envs
from tests.random_spaces import seeded
from tests.toy_envs import CueEnv

SIZE = 12
SETTINGS = st.fixed_dictionaries(
    {
        "critic_reduction": st.sampled_from(["min", "mean"]),
        "normalize": st.booleans(),
        "critic_learning_rate": st.sampled_from([None, 3e-3]),
        "policy_kwargs": st.fixed_dictionaries(
            {
                "net_arch": st.sampled_from([[], [8], {"pi": [8, 5], "qf": [6, 7]}]),
                "activation_fn": st.sampled_from([nn.Tanh, nn.ReLU, nn.SiLU]),
                **dict.fromkeys(["layer_norm", "reward_head", "log_scale_costs"], st.booleans()),
                "optimizer_kwargs": st.just({"eps": 1e-3}),  # or a gradient that is all rounding takes a whole step
                "n_critics": st.sampled_from([1, 2]),
                "critic_parameter_gain": st.sampled_from([1, 3]),
            }
        ),
    }
)
OWN_SETTINGS = {
    HybridSAC: st.fixed_dictionaries(
        {
            "entropy_in_target": st.booleans(),
            "exact_target": st.booleans(),
            "max_exact_options": st.sampled_from([1, 64, 64]),
            "ent_coef_discrete": st.sampled_from(["auto", 0.0, 0.5]),
            "deterministic_target": st.booleans(),
            "unplayed_option_weight": st.sampled_from([1, 0.2]),
            "bounds_coef": st.sampled_from([0, 2]),
            "episodes_per_seed": st.sampled_from([1, 4, 5]),
        }
    ).filter(lambda given: not (given["deterministic_target"] and given["entropy_in_target"])),
    HybridTD3: st.fixed_dictionaries(
        {"max_exact_options": st.sampled_from([1, 64]), "target_policy_noise": st.just(0), "policy_delay": st.just(1)}
    ),
    PDQN: st.just({}),
}


def drawn_by(candidates, n_each):
    """The engine's sampled choices as autograd's. It skips final observations, which get any."""
    choices = np.zeros((SIZE, n_each, candidates.actions.choices.shape[1]), np.int64)
    n = candidates.start[-1]
    choices[candidates.owner[:n], candidates.number[:n]] = candidates.actions.choices[:n]
    return th.as_tensor(choices)


def assert_same_update(model):
    """One update on the engine, and one by autograd from the same batch and the same random draws."""
    model.learn(24)
    assert model.update_path == "fast"
    disturb(model.policy, 0.2)
    reference = copy.deepcopy(model)
    reference.force_autograd = True
    np.random.seed(1)
    model.train(1, SIZE)

    update = model._backend(SIZE)
    samples = {1: drawn_by(update.next_candidates, update.n_each)[:, :1], 4: drawn_by(update.candidates, update.n_each)}
    noises = (
        [th.tensor(each.noise)[:, None] for each in (update.next_drawn, update.drawn)]
        if hasattr(update, "drawn")
        else []
    )
    noises = noises[getattr(model, "deterministic_target", False) :]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(th, "randn", lambda *_, **__: noises.pop(0))
        patch.setattr(Candidates, "sampled", lambda logits, n: Candidates.of(logits.layout, samples[n]))
        if not model._source.exact:
            rivals = Candidates.of(model.policy.spaces.tensors(model.device), samples[4]), th.full((SIZE, 4), 0.25)
            patch.setattr(CandidateSource, "rivals", lambda *_: rivals)
        np.random.seed(1)
        reference.train(1, SIZE)
    assert model.logger.name_to_value == pytest.approx(reference.logger.name_to_value, rel=1e-3, abs=1e-4)
    assert_same_state(model, reference)


@pytest.mark.parametrize("algorithm", OWN_SETTINGS)
@seeded(40)
@given(data=st.data())
def test_losses_gradients_and_weights_match_autograd(algorithm, data):
    env = data.draw(random_envs())
    assume(algorithm is not PDQN or list_settings(env.action_space.layout, 200) is not None)
    assert_same_update(make(algorithm, env, **data.draw(SETTINGS), **data.draw(OWN_SETTINGS[algorithm]), tau=0.1))


@seeded(25)
@given(crowds().map(HybridActionWrapper), SETTINGS, OWN_SETTINGS[HybridSAC])
def test_entities_match_too(env, settings, own_settings):
    assume(not env.action_space.layout.sets and not env.action_space.layout.all_different)
    settings["policy_kwargs"]["net_arch"] = settings["policy_kwargs"]["net_arch"] or [4, 5, 6]
    assert_same_update(make(HybridSAC, env, **settings, **own_settings, tau=0.1))


@pytest.mark.parametrize("algorithm", OURS)
@pytest.mark.parametrize(("layout", "n_steps"), [("many options", 1), ("no choices", 1), ("no parameters", 3)])
def test_the_corners_match_too(algorithm, layout, n_steps):
    settings = {"policy_kwargs": {"optimizer_kwargs": {"eps": 1e-3}}, "policy_delay": 1, "n_steps": n_steps}
    assert_same_update(
        make(algorithm, layout_env(layout), **settings, **{"target_policy_noise": 0} if algorithm is HybridTD3 else {})
    )


def test_the_paths_can_alternate():
    trained = []
    for order in ((True, True, True, True), (True, False, True, False)):
        model = make(PDQN, CueEnv()).learn(20)
        for model.force_autograd in order:
            model.train(2, 16)
        trained.append(weights(model.policy))
    assert trained[1] == pytest.approx(trained[0], abs=2e-5)


def test_sampled_candidates_follow_the_policy_and_the_noise_is_standard():
    model = make(HybridSAC, layout_env("shared"), max_exact_options=1, learning_rate=0).learn(20)
    model.actor.layers[-1].weight.data.zero_()
    model.actor.layers[-1].bias.data[:3] = th.tensor([0.6, 0.3, 0.1]).log()
    model.train(1, 4000)
    update = model._backend(4000)
    assert np.bincount(update.candidates.actions.choices[:, 0]) / 16_000 == pytest.approx([0.6, 0.3, 0.1], abs=0.015)
    assert np.quantile(update.drawn.noise, [0.023, 0.5, 0.841]) == pytest.approx([-2, 0, 1], abs=0.12)


def test_target_smoothing_is_clipped_gaussian_noise():
    model = make(HybridTD3, layout_env("no choices", length=50), target_policy_noise=0.2, target_noise_clip=0.3).learn(
        20
    )
    for weight in model.actor_target.parameters():
        weight.data.zero_()
    model.train(1, 4000)
    noise = model._backend(4000).next_candidates.actions.parameters[:4000]
    assert np.quantile(noise, [0, 0.159, 0.5, 1]) == pytest.approx([-0.3, -0.2, 0, 0.3], abs=0.015)
