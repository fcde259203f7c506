"""An agent's deterministic ``predict`` as one torch module, which can be traced."""

import copy
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableDistribution
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.agent.actions import HybridActions
from sb3_hybrid.agent.agent import Agent
from sb3_hybrid.agent.inputs import Leaf
from sb3_hybrid.agent.preprocessing import Tensors
from sb3_hybrid.onnx.decoding import HybridDecoder, PlainDecoder, option_probabilities
from sb3_hybrid.onnx.ports import BATCH, Port, port_name

# Looking ahead for dead ends takes a number of operations that grows with the square of this
MAX_MASKED_ENTRIES = 16


class AgentGraph(nn.Module):
    """
    Takes the arrays listed in ``inputs``, and returns those listed in ``outputs``, short of a last cast.

    Inputs are the observation's leaves, the constraints, and the state. Outputs are the action's leaves, the
    probabilities, and the next state. The arguments are those of :func:`export_onnx`.
    """

    def __init__(self, agent: Agent, float32: bool, probabilities: bool):
        super().__init__()
        self.agent, self.float32 = agent, float32
        self._inputs, actions = agent.inputs, agent.actions
        if isinstance(actions, HybridActions) and "action_masks" in actions.constraints.questions:
            for group in actions.layout.all_different:
                if len(group.choices) > MAX_MASKED_ENTRIES:
                    raise ValueError(
                        f"With masks, an ONNX file can keep at most {MAX_MASKED_ENTRIES} entries all_different, and "
                        f"{group.name} has {len(group.choices)}. Share the model with save_for_hub instead."
                    )
        self.policy = _traceable_copy(agent.policy)
        self.decoder = (
            HybridDecoder(actions.layout, float32)
            if isinstance(actions, HybridActions)
            else PlainDecoder(self.policy, actions.option_counts, float32)
        )
        #: The path and the number of options of each choice whose probabilities are outputs.
        self.choices = self.decoder.choices if probabilities else []
        # An observation that is one array needs no key in its names
        keys = {key: key if leaf.address else "" for key, leaf in self._inputs.leaves.items()}
        self.observations = {
            key: Port.batched(port_name("observation", keys[key]), leaf.raw.dtype, leaf.raw.shape)
            for key, leaf in self._inputs.leaves.items()
        }
        self.constraints = {
            key: Port.batched(key, bool if key == MASK_KEY else space.dtype, space.shape)
            for key, space in actions.constraint_spaces.items()
        }
        if isinstance(actions, HybridActions) and (hidden := actions.layout.tree.hidden):
            # The graph works out which entities are there, so it takes only the env's own flags
            size = actions.constraint_spaces[MASK_KEY].shape[0] - 2 * sum(node.size for node in hidden)  # type: ignore[index]
            self.constraints[MASK_KEY] = Port.batched(MASK_KEY, bool, (size,))
            if "action_masks" not in actions.constraints.questions:
                del self.constraints[MASK_KEY]
        self._memory, self._frames = [], {}
        if isinstance(self.policy, RecurrentActorCriticPolicy):
            shape = (self.policy.lstm_actor.num_layers, BATCH, self.policy.lstm_actor.hidden_size)
            self._memory = [Port(f"state.{part}", np.dtype(np.float32), shape) for part in "hc"]
        for key, blank in self._inputs.blank_frames(1).items():
            self._frames[key] = Port.batched(port_name("state.frames", keys[key]), blank.dtype, blank.shape[1:])
        self.state = [*self._memory, *self._frames.values()]

        self.inputs = [*self.observations.values(), *self.constraints.values(), *self.state]
        self.outputs = [
            *self.decoder.ports,
            *(Port.batched(port_name("probabilities", path), np.float32, (n,)) for path, n in self.choices),
            *(port._replace(name=f"next_{port.name}") for port in self.state),
        ]

    def forward(self, *arrays: th.Tensor) -> tuple[th.Tensor, ...]:
        given = iter(arrays)
        converted = {key: _convert(next(given), leaf) for key, leaf in self._inputs.leaves.items()}
        constraints = {key: next(given) for key in self.constraints}
        memory = tuple(next(given) for _ in self._memory)
        parts, frames = self._inputs.preprocess(converted, {key: next(given) for key in self._frames})

        arguments, keywords = self._policy_arguments(parts, constraints, memory)
        actions = self.policy._predict(*arguments, deterministic=True, **keywords)
        if memory:
            actions, memory = actions
        outputs, choices = self.decoder(actions, constraints)
        if self.choices:
            outputs += option_probabilities(self.policy, arguments, keywords, choices, [n for _, n in self.choices])
        return *outputs, *memory, *frames.values()

    def _policy_arguments(
        self, parts: Tensors, constraints: Tensors, memory: tuple[th.Tensor, ...]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if isinstance(self.decoder, HybridDecoder):
            parts, keywords = parts | self.decoder.as_observed(constraints, parts), {}
        else:
            keywords = {"action_masks": constraints[MASK_KEY]} if constraints else {}
        observation = self._inputs.assemble(parts)
        return (observation, memory, None) if memory else (observation,), keywords


def _convert(value: th.Tensor, leaf: Leaf) -> th.Tensor:
    """``ObservationAdapter`` for tensors. Small integers are widened, as ONNX has few operators for them."""
    if isinstance(leaf.raw, spaces.Discrete | spaces.MultiDiscrete):
        value = value.long() - th.tensor(np.asarray(leaf.raw.start, np.int64))
    elif value.element_size() < 4:
        value = value.float()
    return value if leaf.raw.shape == leaf.converted.shape else value.reshape(-1, *leaf.converted.shape)


def cpu_copy(policy: BasePolicy) -> BasePolicy:
    """A copy for acting, on the CPU."""
    known: dict[int, Any] = {}
    for value in (value for module in policy.modules() for value in vars(module).values()):
        # SB3's distributions keep their last result, which deepcopy refuses if it has gradients
        if isinstance(value, Distribution | MaskableDistribution):
            known[id(value)] = copy.copy(value)
        elif isinstance(value, th.optim.Optimizer):
            known[id(value)] = None
    return copy.deepcopy(policy, known).cpu().requires_grad_(False)


def _traceable_copy(policy: BasePolicy) -> Any:
    """Tracing leaves placeholders wherever a policy keeps a tensor, so it needs a copy of its own."""
    traceable: Any = cpu_copy(policy)
    traceable.set_training_mode(False)
    if hasattr(traceable, "spaces"):
        traceable.spaces.tensors(traceable.device)  # now, rather than while tracing
    if hasattr(traceable, "lstm_actor"):
        traceable._process_sequence = _lstm_step
    return traceable


def _lstm_step(features: th.Tensor, state: Any, episode_starts: Any, lstm: nn.LSTM) -> tuple[th.Tensor, Any]:
    """One step of each sequence. The graph's caller starts an episode by passing a state of zeros."""
    hidden, cells = [], []
    for layer, weights in enumerate(lstm.all_weights):
        features, cell = th.lstm_cell(features, (state[0][layer], state[1][layer]), *weights)
        hidden.append(features)
        cells.append(cell)
    return features, (th.stack(hidden), th.stack(cells))
