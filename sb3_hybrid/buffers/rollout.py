"""The on-policy buffer."""

import json
import zipfile
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import BaseBuffer, RolloutBuffer
from stable_baselines3.common.type_aliases import DictRolloutBufferSamples, RolloutBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.actions.layout.schema import build_space, describe_space
from sb3_hybrid.actions.space import HybridActionSpace, require_hybrid
from sb3_hybrid.distributions.hybrid import Parts
from sb3_hybrid.files import formats
from sb3_hybrid.files.writing import PathLike, atomic_write

FORMAT = "sb3_hybrid.rollout_buffer"
SCALARS = ("rewards", "episode_starts", "values", "log_probs", "advantages", "returns")
COLUMNS = (*SCALARS, "discrete_log_probs", "continuous_log_probs", "choices", "parameters")


class HybridRolloutSamples(NamedTuple):
    observations: Any
    actions: CompactActions
    old_values: th.Tensor
    old_log_prob: Parts


def accumulate_backwards(values: np.ndarray, carried: np.ndarray) -> None:
    """From the last step to the first, add to each row of ``values`` the share ``carried`` of the next."""
    carried, reach = carried[: len(values) - 1], 1
    while reach < len(values):  # each pass doubles the steps that a row has summed, which spares a loop over steps
        values[:-reach] += carried * values[reach:]
        carried, reach = carried[:-reach] * carried[reach:], 2 * reach


class Streams(NamedTuple):
    """
    ``(n_steps, n_envs, n_streams)`` each, in the env's units.

    The first stream is the reward that belongs to all. The others are those of rows that have their own.
    """

    advantages: np.ndarray
    values: np.ndarray
    returns: np.ndarray


class HybridRolloutBuffer(RolloutBuffer):
    """
    A rollout buffer that holds choices and parameters apart, for Box and Dict observations.

    It takes the arguments of SB3's ``RolloutBuffer``, and PPO, A2C and TRPO accept it as ``rollout_buffer_class``.
    Its arrays keep the shape ``(buffer_size, n_envs, ...)``. Beside SB3's, they are:

    - ``choices``: the option that each choice took, counted from 0;
    - ``parameters``: the active parameters, on the flat scale and unclipped;
    - ``discrete_log_probs`` and ``continuous_log_probs``: NaN unless the algorithm supplied them;
    - ``bootstraps``: γ·V(final observation) at a time-out. It is 0 under stock algorithms, which add it to the reward;
    - ``luck_keys``: equal for steps that share their luck, if the algorithm supplied them.
    """

    action_space: HybridActionSpace
    observations: Any
    bootstraps: np.ndarray
    _streams: Streams | None = None
    _flat: np.ndarray | None = None

    def reset(self) -> None:
        self._layout = require_hybrid(self.action_space, type(self).__name__).layout
        routing, steps = self._layout.routing, (self.buffer_size, self.n_envs)
        if isinstance(self.obs_shape, dict):
            self.observations = {
                key: np.zeros(steps + shape, self.observation_space[key].dtype) for key, shape in self.obs_shape.items()
            }
        else:
            self.observations = np.zeros(steps + self.obs_shape, self.observation_space.dtype)
        self.choices = np.zeros((*steps, routing.n_choices), np.int32)
        self.parameters = np.zeros((*steps, routing.n_columns), np.float32)
        for name in (*SCALARS, "bootstraps"):
            setattr(self, name, np.zeros(steps, np.float32))
        self.discrete_log_probs = np.full(steps, np.nan, np.float32)
        self.continuous_log_probs = np.full(steps, np.nan, np.float32)
        self.luck_keys, self._streams = np.zeros(steps, np.int64), None
        # Only for actions that say more than their compact form: those of a policy that samples every slot
        self._flat = None
        BaseBuffer.reset(self)

    @property
    def actions(self) -> np.ndarray:  # type: ignore[override]
        """The flat actions, as they were added."""
        if self._flat is not None:
            return self._flat
        flat = self._layout.expand(CompactActions(merge_steps(self.choices), merge_steps(self.parameters)))
        return flat.reshape(self.buffer_size, self.n_envs, -1)

    def add(
        self,
        obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        episode_start: np.ndarray,
        value: th.Tensor,
        log_prob: Any,
    ) -> None:
        """Add one step of each env. ``log_prob`` is a tensor, or a (discrete, continuous) pair of them."""
        if self.full:
            raise ValueError(f"The buffer is full at {self.buffer_size} steps. Call reset() before adding more.")
        flat = np.reshape(action, (self.n_envs, self.action_dim))
        compact = self._layout.compact(flat)
        if self._flat is None and not np.array_equal(flat, self._layout.expand(compact)):
            self._flat = self.actions
        if self._flat is not None:
            self._flat[self.pos] = flat
        self.values[self.pos] = _to_numpy(value)
        if isinstance(log_prob, tuple):
            self.discrete_log_probs[self.pos], self.continuous_log_probs[self.pos] = map(_to_numpy, log_prob)
            log_prob = log_prob[0] + log_prob[1]
        self.log_probs[self.pos] = _to_numpy(log_prob)
        self.add_step(obs, compact, reward, episode_start)

    def add_step(self, obs: Any, actions: CompactActions, reward: np.ndarray, episode_start: np.ndarray) -> None:
        """Add all but values and log-probabilities, which a caller may compute for the whole rollout at once."""
        pos = self.pos
        if pos == 0:
            self.observations = _able_to_hold(self.observations, obs)
        if isinstance(self.observations, dict):
            for key, array in self.observations.items():
                array[pos] = obs[key].reshape(array.shape[1:])
        else:
            self.observations[pos] = obs.reshape(self.observations.shape[1:])
        self.choices[pos], self.parameters[pos] = actions
        self.rewards[pos] = reward
        self.episode_starts[pos] = episode_start
        self.pos = pos + 1
        self.full = self.pos == self.buffer_size

    def compute_returns_and_advantage(self, last_values: th.Tensor, dones: np.ndarray) -> None:
        """
        GAE(λ) over the steps so far.

        :param last_values: The value of the observation after the last step.
        :param dones: Whether the last step ended an episode.
        """
        size = self.size()
        values = np.vstack([self.values[:size], _to_numpy(last_values)])
        rewards = (self.rewards + self.bootstraps)[:size]
        self.advantages[:size] = self._gae(rewards[..., None], values[..., None], dones)[..., 0]
        self.returns = self.advantages + self.values

    def compute_streams(self, rewards: np.ndarray, values: np.ndarray, dones: np.ndarray) -> None:
        """The same for each stream of reward, with its bootstraps. ``values`` go one step past the last."""
        advantages = self._gae(rewards, values, dones)
        self._streams = Streams(advantages, values[:-1], advantages + values[:-1])

    @property
    def streams(self) -> Streams:
        """Those that were computed, or else the whole reward as the only one."""
        return self._streams or Streams(self.advantages[..., None], self.values[..., None], self.returns[..., None])

    def _gae(self, rewards: np.ndarray, values: np.ndarray, dones: np.ndarray) -> np.ndarray:
        continues = 1 - np.vstack([self.episode_starts[1 : len(rewards)], dones]).astype(np.float32)[..., None]
        advantages = rewards + self.gamma * values[1:] * continues - values[:-1]
        accumulate_backwards(advantages, self.gamma * self.gae_lambda * continues)
        return advantages

    def minibatch_indices(self, batch_size: int | None = None) -> Iterator[np.ndarray]:
        """One shuffled pass over the rows of :func:`merge_steps`, in the order in which SB3's buffer visits them."""
        if not self.full:
            raise ValueError(
                f"The buffer holds {self.pos} of {self.buffer_size} steps. Fill it before reading batches."
            )
        env, step = np.divmod(np.random.permutation(self.buffer_size * self.n_envs), self.buffer_size)
        rows = step * self.n_envs + env
        batch_size = batch_size or len(rows)
        return (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))

    def get(self, batch_size: int | None = None) -> Generator[Any, None, None]:
        for rows in self.minibatch_indices(batch_size):
            yield self._get_samples(rows)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> Any:
        actions = CompactActions(merge_steps(self.choices)[batch_inds], merge_steps(self.parameters)[batch_inds])
        flat = self._layout.expand(actions) if self._flat is None else merge_steps(self._flat)[batch_inds]
        samples = DictRolloutBufferSamples if isinstance(self.observations, dict) else RolloutBufferSamples
        return samples(
            self._take(self.observations, batch_inds),
            self.to_torch(flat, copy=False),
            *(self._take(array, batch_inds) for array in (self.values, self.log_probs, self.advantages, self.returns)),
        )

    def get_parts(self, rows: np.ndarray) -> HybridRolloutSamples:
        """A minibatch with compact actions and split log-probabilities."""
        return HybridRolloutSamples(
            self._take(self.observations, rows),
            CompactActions(self._take(self.choices, rows).long(), self._take(self.parameters, rows)),
            self._take(self.values, rows),
            Parts(self._take(self.discrete_log_probs, rows), self._take(self.continuous_log_probs, rows)),
        )

    def save(self, path: PathLike) -> None:
        """
        Write the buffer, full or not, as a NumPy ``.npz`` archive without pickle, to exactly ``path``.

        Its ``rewards`` include the ``bootstraps``.
        """
        header = {
            "format": FORMAT,
            "format_version": formats.ROLLOUT_BUFFER.version,
            "observation_space": describe_space(self.observation_space),
            "action_space": self._layout.description,
            "arguments": {"buffer_size": int(self.buffer_size), "n_envs": int(self.n_envs)}
            | {"gamma": float(self.gamma), "gae_lambda": float(self.gae_lambda)},
        }
        arrays: dict[str, Any] = {name: array[: self.size()] for name, array in self._arrays().items()}
        arrays["rewards"] = (self.rewards + self.bootstraps)[: self.size()]  # as stock algorithms store them
        with atomic_write(path) as file:
            np.savez_compressed(file, header=json.dumps(header), **arrays)

    @classmethod
    def load(cls, path: PathLike, device: th.device | str = "auto") -> "HybridRolloutBuffer":
        """Read a buffer written by :meth:`save`. One that was partly filled goes on from where it stopped."""
        try:
            with open(path, "rb") as file:
                arrays = dict(np.load(file))
            header = json.loads(arrays["header"].item())
            if header["format"] != FORMAT:
                raise KeyError(header["format"])
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is truncated, or is not a saved rollout buffer. Copy or save it again."
            ) from error
        formats.ROLLOUT_BUFFER.check(header["format_version"], path)
        buffer = cls(
            observation_space=build_space(header["observation_space"]),
            action_space=HybridActionSpace.from_layout(Layout.from_description(header["action_space"])),
            device=device,
            **header["arguments"],
        )
        buffer.pos = len(arrays["rewards"])
        buffer.full = buffer.pos == buffer.buffer_size
        buffer._flat = buffer.actions if "_flat" in arrays else None
        by_key = {name.removeprefix("observations/"): each for name, each in arrays.items() if "/" in name}
        buffer.observations = _able_to_hold(buffer.observations, arrays.get("observations", by_key))
        for name, array in buffer._arrays().items():
            array[: buffer.pos] = arrays[name]
        return buffer

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in COLUMNS + ("_flat",) * (self._flat is not None)}
        if isinstance(self.observations, dict):
            return arrays | {f"observations/{key}": array for key, array in self.observations.items()}
        return arrays | {"observations": self.observations}

    def _take(self, array: Any, rows: np.ndarray) -> Any:
        if isinstance(array, dict):
            return {key: self._take(part, rows) for key, part in array.items()}
        return self.to_torch(merge_steps(array)[rows], copy=False)


def stack_steps(steps: Sequence[Any]) -> Any:
    """One array with a row for each step, or a dict of those if the steps are dicts."""
    if isinstance(steps[0], dict):
        return {key: stack_steps([step[key] for step in steps]) for key in steps[0]}
    return np.array(steps)


def following(steps: Any, last: Any) -> Any:
    """What follows each row of ``(steps, envs, ...)``, given what follows the last. Dicts go key by key."""
    if isinstance(steps, dict):
        return {key: following(part, last[key]) for key, part in steps.items()}
    return np.concatenate([steps[1:], np.reshape(last, (1, *steps.shape[1:]))], dtype=steps.dtype, casting="unsafe")


def merge_steps(array: Any) -> Any:
    """View ``(steps, envs, ...)`` as ``(steps * envs, ...)``, in each array of a dict too."""
    if isinstance(array, dict):
        return {key: merge_steps(part) for key, part in array.items()}
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _able_to_hold(stored: Any, observations: Any) -> Any:
    """A ``VecNormalize`` turns whole numbers into fractions, and leaves their space as it was."""
    if isinstance(stored, dict):
        return {key: _able_to_hold(array, observations[key]) for key, array in stored.items()}
    return stored.astype(np.float32) if observations.dtype.kind == "f" and stored.dtype.kind != "f" else stored


def _to_numpy(tensor: th.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().ravel()
