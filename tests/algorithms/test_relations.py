"""Pairs, graphs, ordered lists and orderings, from the declaration to a trained, saved and exported agent."""

import itertools
import json
import tracemalloc
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, MultiBinary, MultiDiscrete, Sequence
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.vec_env import VecNormalize

from examples.attention import AttentionNetwork
from examples.envs import association
from sb3_hybrid import (
    HybridActionSpace,
    HybridActionWrapper,
    HybridPolicy,
    HybridPPO,
    HybridSAC,
    VecHybridActionWrapper,
    evaluate,
    export_onnx,
    pretrain,
)
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.policies.networks import MlpNetwork, Network
from sb3_hybrid.tools.checking.entities import suggest_entities
from tests.algorithms.test_entities import TINY, Wishes, errors
from tests.crowds import RELATIONS, Cells
from tests.fast.helpers import disturb
from tests.toy_envs import AnySpaceEnv


class OneStep(gym.Env):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.deal(self.np_random)
        return self.seen, {}

    def step(self, action):
        return self.seen, float(self.reward(action)), True, False, {}


class Matching(OneStep):
    """Each worker is good at one task, and no two at the same."""

    all_different = ("",)
    entities = {  # noqa: RUF012
        "worker": {"action": [""], "pairs": {"task": {"observation": [""]}}},
        "task": {"chosen_by": [""]},
    }

    def __init__(self, n=4):
        self.n, self.observation_space, self.action_space = n, Box(0, 1, (n, n)), MultiDiscrete([n] * n)

    def deal(self, rng):
        return np.eye(self.n, dtype=np.float32)[rng.permutation(self.n)]

    def reward(self, action):
        assert len(set(action)) == self.n
        return self.seen[np.arange(self.n), action].mean()


class Echo(OneStep):
    """Each node is to say the bit of the node that its one edge leads to."""

    def __init__(self, n=6, **declared):
        self.n, self.observation_space, self.action_space = n, Graph(Discrete(2), Discrete(1)), MultiBinary(n)
        self.entities = {"node": {"observation": [""], "action": [""], "count": n} | declared}

    def deal(self, rng):
        links = np.column_stack([np.arange(self.n), rng.integers(self.n, size=self.n)])
        return GraphInstance(rng.integers(2, size=self.n), np.zeros(self.n, np.int64), links)

    def reward(self, action):
        return np.mean(action == self.seen.nodes[self.seen.edge_links[:, 1]])


class Route(OneStep):
    """The first stop is to be named."""

    observation_space, action_space = Sequence(Discrete(3)), Discrete(3)

    def __init__(self, count=3):
        self.entities = {"stop": {"observation": [""], "count": count}}

    def deal(self, rng):
        return tuple(rng.permutation(3).tolist())

    def reward(self, action):
        return action == self.seen[0]


class Jobs(OneStep):
    """Jobs are to be done shortest first."""

    all_different, entities = "", {"job": {"observation": [""], "chosen_by": [""]}}

    def __init__(self, n=4):
        self.n, self.observation_space, self.action_space = n, Box(0, 1, (n,)), MultiDiscrete([n] * n)

    def deal(self, rng):
        return rng.random(self.n, np.float32)

    def reward(self, action):
        return np.sort(self.seen).cumsum().sum() / self.seen[action].cumsum().sum()


@pytest.mark.parametrize(("env_class", "steps"), [(Matching, 1500), (Echo, 4000), (Route, 2500), (Jobs, 1500)])
def test_it_learns_at_one_size_and_plays_at_another(env_class, steps):
    model = HybridPPO("HybridPolicy", env_class, preset="auto", seed=0).learn(steps)
    assert model.update_path == "fast" and evaluate("random", env_class(9), 30, seed=1).returns.mean < 0.8
    assert evaluate(model, env_class(9), 30, seed=1).returns.mean > 0.95


@pytest.mark.slow
def test_a_rule_teaches_a_graph_and_sac_learns_one():
    model = HybridPPO("HybridPolicy", Echo, preset="auto", seed=0)
    pretrain(model, lambda env, graph: graph.nodes[graph.edge_links[:, 1]], 2000)
    for each in model, HybridSAC("HybridPolicy", partial(Echo, 3), preset="auto", seed=0).learn(6000):
        assert evaluate(each, Echo(), 30, seed=1).returns.mean > 0.8


@pytest.mark.parametrize("form", ["arrays", "graph"])
def test_reordering_the_rows_of_both_kinds_reorders_the_outputs(form):
    env = Cells("entities", "pairs", form, users=3, servers=4)
    model = HybridPPO("HybridPolicy", env, **TINY)
    disturb(model.policy, 0.2)
    seen = next(obs for obs in (env.reset(seed=seed)[0] for seed in range(99)) if env.here.all())
    users, servers = np.array([2, 0, 1]), np.array([1, 3, 0, 2])
    moved = seen | {"gains": seen["gains"][users][:, servers], "noise": seen["noise"][users][:, users]}
    moved["loads"] = np.append(seen["loads"][:-1].reshape(-1, 2)[servers], seen["loads"][-1])
    if form == "graph":
        nodes, edges, links = seen["needs"]
        moved["needs"] = GraphInstance(nodes[users], edges[::-1], users.argsort()[links[::-1]])
    else:
        moved["needs"] = seen["needs"][users]
    first, second = (model.predict(each, deterministic=True)[0] for each in (seen, moved))
    np.testing.assert_allclose(first["shares"][users][:, servers], second["shares"], atol=1e-4)
    np.testing.assert_array_equal(first["cell"][users], servers[second["cell"] - 1] + 1)
    np.testing.assert_array_equal(first["peer"][users], users[second["peer"]])


@pytest.mark.parametrize("algorithm", [PPO, *(pytest.param(each, marks=pytest.mark.slow) for each in (A2C, TRPO))])
def test_stock_algorithms_train_within_every_relation(algorithm):
    options = {} if algorithm is A2C else {"n_steps": 16, "batch_size": 16}
    model = algorithm("HybridPolicy", HybridActionWrapper(Cells(*RELATIONS)), seed=0, **options)
    weight = model.policy.mlp_extractor.policy_net.messages[0][-1].weight
    before = weight.clone()
    model.learn(16)
    assert not th.equal(before, weight)


def test_sac_takes_pairs_and_graphs_and_orderings():
    env = Cells("entities", "pairs", "graph", "present", "masks", "totals", users=2, servers=2)
    HybridSAC("HybridPolicy", env, learning_starts=8, batch_size=4, buffer_size=20, seed=0).learn(10)
    assert HybridSAC("HybridPolicy", Matching(), preset="auto", batch_size=4, seed=0).learn(40)._n_updates


@pytest.mark.parametrize("seed", range(5))
def test_just_the_legal_assignments_are_drawn_with_probabilities_that_add_up(seed):
    rng, env = np.random.default_rng(seed), AnySpaceEnv(MultiDiscrete([5] * 4))
    allowed = (rng.random((4, 5)) < 0.35) | np.eye(5, dtype=bool)[rng.permutation(5)[:4]]
    env.action_masks, env.all_different = lambda: allowed, [""]
    legal = [each for each in itertools.permutations(range(5), 4) if allowed[range(4), each].all()]
    model = HybridPPO("HybridPolicy", env := HybridActionWrapper(env), **TINY)
    disturb(model.policy, 0.02)
    seen = {key: value[None].repeat(len(legal), 0) for key, value in env.reset(seed=0)[0].items()}
    actions = th.tensor(np.array([env.action_space.encode(each) for each in legal]))
    log_probs = model.policy.evaluate_actions(model.policy.obs_to_tensor(seen)[0], actions)[1]
    assert log_probs.exp().sum().item() == pytest.approx(1, abs=1e-5) and log_probs.min() > -10
    seen = {key: value[:1].repeat(1000, 0) for key, value in seen.items()}
    for agent in model, model.policy:  # the engine, and torch
        assert set(map(tuple, env.action_space.decode_batch(agent.predict(seen)[0]))) == set(legal)


def test_every_flat_action_decodes_to_an_ordering_and_no_other_is_taken():
    space = HybridActionSpace(MultiDiscrete([6] * 5, start=[1] * 5), all_different=["[0::2]"])
    for flat in np.zeros(30, np.float32), *(space.sample() for _ in range(20)):
        native = space.decode(flat)
        assert len(set(native[::2])) == 3
        np.testing.assert_array_equal(space.decode(space.encode(native)), native)
    with pytest.raises(ValueError, match="must all differ"):
        space.encode([1, 2, 1, 3, 4])
    env = Matching(3)
    env.action_masks = lambda: np.array([[1, 0, 0], [1, 1, 1], [1, 0, 0]])
    with pytest.raises(ValueError, match="for only 2 of the 3 entries"):
        HybridActionWrapper(env).reset(seed=0)


def test_slices_name_parts_of_a_flat_action():
    options = {"bounds": {"[0:4:2]": (0.5, 1)}, "sums_to": {"[4:]": 1.0, "[3:0:-2]": 0.5}}
    space = HybridActionSpace(Box(0, 1, (8,)), **options)
    assert Layout.from_description(space.layout.description) == space.layout
    for native in space.decode_batch(np.array([space.sample() for _ in range(20)])):
        assert native[[0, 2]].min() >= 0.5 and [native[4:].sum(), native[[1, 3]].sum()] == pytest.approx([1, 0.5])


@pytest.mark.parametrize(
    ("given", "wanted"),
    [(0.5, [0.5, 0.5]), ([0.2, 0.7], [0.2, 0.7]), (([0, 0.9], [0.1, 1]), [0.1, 1]), ((0, 1), [1, 1])],
)
def test_each_line_may_have_a_total_of_its_own(given, wanted):
    space = HybridActionSpace(Box(0, 1, (3, 2)), sums_to={"": {"total": (0, 2), "axis": 0}})
    native = space.decode(np.ones(space.shape, np.float32), action_totals={"": given})
    np.testing.assert_allclose(native.sum(0), wanted, rtol=1e-6)


def test_a_model_that_never_saw_a_lists_order_acts_as_it_did_at_any_size():
    env = HybridActionWrapper(Route())
    layout = Layout.from_description(env.action_space.layout.declaration | {"format_version": 3})
    assert layout != env.action_space.layout and HybridActionSpace.from_layout(layout) == env.action_space
    env.action_space = HybridActionSpace.from_layout(layout)
    policy, larger = PPO("HybridPolicy", env, seed=0).policy, HybridActionWrapper(Route(5))
    resized = policy.resized(larger.observation_space, larger.action_space)
    values = [resized.predict_values(resized.obs_to_tensor(larger.reset(seed=seed)[0])[0]).item() for seed in range(4)]
    assert values == pytest.approx(
        [policy.predict_values(policy.obs_to_tensor(env.reset()[0])[0]).item()] * 4, abs=1e-6
    )


def test_graphs_come_through_a_vector_env_and_their_links_are_not_normalised():
    env = VecHybridActionWrapper(gym.vector.SyncVectorEnv([Echo] * 2))
    model = HybridPPO("HybridPolicy", VecNormalize(env, norm_obs_keys=["links"]), **TINY)
    with pytest.raises(ValueError, match=r"'links'.*Leave it out of norm_obs_keys"):
        model.learn(32)


def test_a_stored_space_and_network_with_every_relation_act_as_they_did():
    stored = json.loads((Path(__file__).parents[1] / "samples/actions/relations_v4.json").read_text())
    space = HybridActionSpace.from_layout(Layout.from_description(stored["layout"]))
    env = HybridActionWrapper(Cells(*RELATIONS, users=2, servers=2))
    assert space == env.action_space
    policy = HybridPolicy(env.observation_space, space, lambda _: 0.0, net_arch=[2, 2])
    policy.load_state_dict({name: th.tensor(values) for name, values in stored["weights"].items()})
    seen = {key: np.array(values, env.observation_space[key].dtype) for key, values in stored["observation"].items()}
    np.testing.assert_allclose(policy.predict(seen, deterministic=True)[0], stored["flat"], atol=1e-3)


def test_the_examples_rule_beats_taking_the_strongest_station():
    agents = association.rule, lambda env, rates: rates.argmax(1)
    ours, plain = (evaluate(each, association.Association(), 50, seed=0).returns.mean for each in agents)
    assert ours > 1.02 * plain


def worker(**pairs):
    return {"entities": {"worker": {"action": [""], "pairs": pairs}, "task": {"count": 4}}}


@pytest.mark.parametrize(
    ("make_env", "options", "message"),
    [
        (Matching, worker(tusk={"observation": [""]}), "Did you mean 'task'"),
        (Matching, worker(task={"observations": [""]}), "Did you mean 'observation'"),
        (partial(Matching, 5), worker(task={"observation": [""]}), "not a row for each of 5 by 4"),
        (Matching, worker(task={"observation": [""], "action": [""]}), r"shape starts with \(4, 4\)"),
        (partial(Matching, 501), {}, "251,001 pairs with 'task', past the limit"),
        (Matching, {"all_different": ["[0:2]", "[1:3]"]}, "overlaps"),
        (Matching, {"drawn_after": {"[1]": "[0]"}}, "cannot take part in drawn_after"),
        (Matching, {"all_different": ["[2:9]"]}, "does not lie within its 4 numbers"),
        (Echo, {"all_different": [""]}, "not a MultiDiscrete"),
        (Echo, {"sums_to": {"": {"total": 1, "axis": 1}}}, r"its shape is \(6,\)"),
        (Echo, {"sums_to": {"[0:4]": 1, "[3:6]": 1}}, "only one total"),
        (partial(Echo, max_edges=5), {}, "has 6 edges.*Raise their max_edges"),
    ],
)
def test_a_wrong_declaration_names_the_part_and_the_fix(make_env, options, message):
    with pytest.raises(ValueError, match=message):
        HybridActionWrapper(make_env(), **options).reset(seed=0)


def test_edges_past_the_limit_are_refused_before_memory_is_taken_for_them():
    dense, links = Echo(), np.broadcast_to(np.int64(0), (10**7, 2))
    dense.deal = lambda rng: GraphInstance(np.zeros(6, np.int64), links[:, 0], links)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="from 1 to 250,000"):
            HybridPPO("HybridPolicy", partial(Echo, max_edges=10**7), preset="auto")
        with pytest.raises(ValueError, match=r"has 10000000 edges.*at most 96"):
            HybridActionWrapper(dense).reset()
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_onnx_refuses_masks_on_many_entries_that_differ(tmp_path):
    pytest.importorskip("onnxscript")
    env = Jobs(17)
    env.action_masks = lambda: np.ones(17 * 17, bool)
    with pytest.raises(ValueError, match=r"at most 16 entries all_different.*has 17.*save_for_hub"):
        export_onnx(HybridPPO("HybridPolicy", env, **TINY), tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("observations", "actions", "declared", "wanted"),
    [
        (Box(0, 1, (6, 4)), MultiDiscrete([4] * 6), None, "'pairs': {'item_1': {'observation': ['']}}"),
        (Dict(g=Box(0, 1, (5, 5))), Box(0, 1, (5,)), {"link": {"observation": "g", "action": ""}}, "'pairs': {'link'"),
        (Box(0, 1, (9,)), Box(0, 1, (4,)), None, "['[0:4]', '[4:8]'], 'action': ['']"),
        (Box(0, np.float32([9, *[1, 2] * 5])), Box(0, 1, (5,)), None, "['[1:11:2]', '[2:11:2]']"),
        (Box(0, 1, (15,)), Box(0, 1, (10,)), None, "'action': ['[0:5]', '[5:10]']"),
    ],
)
def test_check_env_suggests_pairs_and_slices_that_can_be_declared(observations, actions, declared, wanted):
    suggestion = suggest_entities(HybridActionWrapper(AnySpaceEnv(actions, observations), entities=declared))
    assert wanted in repr(suggestion)
    assert not suggest_entities(HybridActionWrapper(AnySpaceEnv(actions, observations), entities=suggestion))


def test_an_attention_network_learns_and_plays_at_another_size(tmp_path):
    options = {"policy_kwargs": {"network_class": AttentionNetwork, "net_arch": [16]}, "n_epochs": 2, "batch_size": 64}
    HybridPPO("HybridPolicy", partial(Wishes, reward="own"), preset="auto", seed=0, **options).learn(4000).save(
        tmp_path / "m"
    )
    model = HybridPPO.load(tmp_path / "m", Wishes(6, reward="own"))
    assert "AttentionNetwork" in model.update_path and errors(model, Wishes(6, reward="own")) < 1.5


class Identity(Network):
    def __init__(self, spec):
        super().__init__()
        self.latent_dim_pi = self.latent_dim_vf = spec.features_dim

    def forward_actor(self, features):
        return features

    forward_critic = forward_actor


@pytest.mark.parametrize("network_class", [None, MlpNetwork, Identity])
def test_any_network_can_start_its_means_anywhere(network_class):
    env = HybridActionWrapper(Wishes())
    model = HybridPPO("HybridPolicy", env, policy_kwargs={"network_class": network_class}, normalize=True, **TINY)
    model.learn(32).policy.start_at(np.full(4, 0.6))
    np.testing.assert_allclose(
        env.action_space.decode(model.predict(env.reset()[0], deterministic=True)[0])["watts"], 8, atol=0.2
    )
