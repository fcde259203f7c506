import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Discrete, OneOf, Tuple
from sb3_contrib import TQC
from stable_baselines3 import SAC, TD3

from sb3_hybrid import PDQN, HybridActionSpace, HybridActionWrapper, HybridSAC, HybridTD3
from sb3_hybrid.policies.candidates import Candidates, list_settings
from tests.algorithms.helpers import LAYOUTS, OURS, STOCK, layout_env, make, some_observations, unit, weights
from tests.toy_envs import AnySpaceEnv, CueEnv, MaskedEnv, PictureEnv


@pytest.mark.parametrize("algorithm", [HybridSAC, HybridTD3, PDQN, SAC, TD3])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_trains(algorithm, layout):
    model = make(algorithm, layout_env(layout))
    trained = model.critic if (algorithm, layout) == (PDQN, "no parameters") else model.actor
    start = weights(trained)
    model.learn(26)  # the env checks each action
    assert np.isfinite(weights(model.policy)).all()
    assert (weights(trained) != start).any()


@pytest.mark.parametrize("algorithm", [HybridSAC, HybridTD3, PDQN, TQC])
@pytest.mark.parametrize(("in_dict", "shared"), [(False, False), (True, True)])
def test_pictures_train_the_extractors(algorithm, in_dict, shared):
    env = HybridActionWrapper(PictureEnv(in_dict=in_dict))
    model = make(algorithm, env, buffer_size=50, policy_kwargs={"share_features_extractor": shared})
    extractors = [model.actor.features_extractor, model.critic.features_extractor]
    start = [weights(extractor) for extractor in extractors]
    model.learn(24)
    assert (extractors[0] is extractors[1]) == shared
    assert all((weights(extractor) != old).any() for extractor, old in zip(extractors, start, strict=True))


def test_settings_are_listed_once_each():
    layout = HybridActionSpace(*LAYOUTS["dependent"]).layout
    assert list_settings(layout, 4).tolist() == [[0, 0], [0, 1], [0, 2], [1, 1]]  # (to, verb)
    assert list_settings(layout, 3) is None
    # The product of the sizes is 10^11, but only one branch counts at a time
    assert len(list_settings(HybridActionSpace(OneOf([Discrete(10)] * 10)).layout, 100)) == 100


@pytest.mark.parametrize("force_autograd", [True, False])
def test_an_inactive_leader_brings_no_masked_candidate(force_autograd):
    env = AnySpaceEnv(Tuple((Discrete(2), Discrete(2), Discrete(3))))
    env.active_when, env.drawn_after = {"1": {"0": [1]}}, {"2": "1"}
    env.action_masks = lambda: {"0": [1, 0], "2": [[0, 0, 0], [0, 1, 1]]}  # so the inactive leader has to be 1
    model = make(HybridSAC, env, force_autograd=force_autograd).learn(21)
    if force_autograd:
        even = model._source.even_weights(model.policy.obs_to_tensor(model.env.reset())[0], model.device)
        assert even[0].tolist() == [0, 0.5, 0.5, 0, 0, 0, 0, 0, 0]
    else:
        candidates = model._backend(16).candidates
        assert candidates.actions.choices[: candidates.start[1]].tolist() == [[0, 1, 1], [0, 1, 2]]


def test_two_hundred_choices_are_sampled_or_refused():
    env = AnySpaceEnv(Tuple([Discrete(2), Discrete(4)] * 100))
    assert np.isfinite(weights(make(HybridSAC, env).learn(23).policy)).all()
    with pytest.raises(ValueError, match=r"more than 1024.*HybridSAC"):
        make(PDQN, env)


def test_an_option_is_valued_without_the_parameters_of_others():
    policy = make(PDQN, CueEnv()).policy
    candidates = policy.source.every(policy.device)
    jacobian = th.autograd.functional.jacobian(
        lambda per_head: policy.critic(th.ones(1, 4), candidates, candidates.columns(per_head[None])).flatten(),
        th.tensor([0.1, 0.2, 0.3]),
    )
    assert ((jacobian != 0) == th.eye(3, dtype=bool)).all()


def test_the_critic_ignores_inactive_choices_and_parameters():
    policy = make(HybridSAC, layout_env("dependent")).policy
    candidates = Candidates.of(policy.spaces.tensors(policy.device), th.tensor([[[0, 2], [1, 2], [1, 1], [1, 1]]]))
    values = policy.critic(th.ones(1, 2), candidates, th.tensor([[[0.3], [-0.8], [0.3], [-0.8]]]))[0, 0]
    assert values[0] == values[1] and values[2] != values[3]


def test_the_critic_for_many_options_equals_the_plain_one():
    policy = make(HybridSAC, layout_env("many options")).policy
    candidates = Candidates.of(policy.spaces.tensors(policy.device), th.randint(64, (5, 3, 1)))
    arguments = th.randn(5, 2), candidates, th.randn(5, 3, 1)
    assert policy.critic.sparse
    looked_up = policy.critic(*arguments)
    policy.critic.sparse = False
    th.testing.assert_close(looked_up, policy.critic(*arguments))


@pytest.mark.parametrize("algorithm", STOCK)
def test_a_stock_critic_sees_only_the_choice_and_its_parameters(algorithm):
    model = make(algorithm, HybridActionWrapper(CueEnv()))
    model.policy.set_training_mode(False)
    actions = th.tensor(
        [
            [0.9, 0.1, -0.3, 0.5, 0.2, 0.7],
            [0.0, -0.5, -0.1, 0.5, -0.9, 0.0],
            [0.9, 0.1, -0.3, -0.5, 0.2, 0.7],
            [0.1, 0.9, -0.3, 0.5, 0.5, 0.7],
        ]
    )

    def values(actions):
        result = model.critic(th.ones(4, 4), actions)
        return result[:, 0, 0] if algorithm is TQC else result[0][:, 0]

    plain = values(actions)
    assert plain[0] == plain[1] and len(plain.unique()) == 3
    assert (values(actions.requires_grad_()) == plain).all()


@pytest.mark.parametrize("algorithm", STOCK)
def test_stock_algorithms_refuse_masks(algorithm):
    with pytest.raises(ValueError, match=r"action masks.*HybridSAC"):
        make(algorithm, HybridActionWrapper(MaskedEnv()))


def test_stock_algorithms_need_the_wrapper():
    with pytest.raises(TypeError, match="HybridActionWrapper"):
        make(SAC, AnySpaceEnv(unit()))


@pytest.mark.parametrize("algorithm", [*OURS, SAC])
def test_a_policy_saves_by_itself(algorithm, tmp_path):
    policy = make(algorithm, HybridActionWrapper(CueEnv()), policy_kwargs={"n_critics": 3}).policy
    policy.save(tmp_path / "policy.pt")
    obs = some_observations(policy.observation_space)
    loaded = type(policy).load(tmp_path / "policy.pt")
    assert (loaded.predict(obs, deterministic=True)[0] == policy.predict(obs, deterministic=True)[0]).all()
