"""``HybridDistribution``'s log-probability and entropy in NumPy, with their gradients in closed form."""

import numpy as np

from sb3_hybrid.actions.masks import MASK_KEY
from sb3_hybrid.algorithms.ppo.fast.network import ONE, FlatPolicy, constant
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, merge_steps
from sb3_hybrid.distributions import LOG_SQRT_2PI
from sb3_hybrid.policies.on_policy import MEAN_LIMIT
from sb3_hybrid.tensor_layout import MASKED

# An option this far below the best has probability 1e-26 or less. Stopping there avoids slow subnormal numbers.
LOWEST_LOGIT = constant(-60)
LIMIT, MINUS_HALF, UNIT_ENTROPY = constant(MEAN_LIMIT), constant(-0.5), constant(LOG_SQRT_2PI + 0.5)


def sum_rows(array: np.ndarray) -> np.ndarray:
    """The sum over the first axis. NumPy's reductions are slow to start, and there are often just one or two rows."""
    return array[0] if len(array) == 1 else array[0] + array[1] if len(array) == 2 else np.add.reduce(array)


class FastDistribution:
    """
    Scores the actions in a rollout buffer. Arrays have the batch as their last axis.

    Which options were taken, and so which heads count, is looked up once for the whole rollout.
    """

    def __init__(self, network: FlatPolicy, buffer: HybridRolloutBuffer):
        self.network = network
        self.routing = routing = network.policy.spaces.layout.routing
        observations, choices = merge_steps(buffer.observations), merge_steps(buffer.choices)
        self.inputs = network.inputs(observations)
        self.illegal = None if network.policy.spaces.masks is None else observations[MASK_KEY] == 0

        head, active = routing.heads(choices)
        # An inactive column points at a spare output row, where its zero gradient overwrites nothing
        self.outputs = np.vstack([(choices + routing.choice_first_option).T, routing.n_options + head.T])
        self.outputs[routing.n_choices :][~active.T] = routing.n_options + routing.n_heads
        self.columns = np.stack([merge_steps(buffer.parameters).T, active.T])
        self.active_choices = routing.active_choices(choices).T if routing.conditional_choices else None
        self.n_choices, self.n_options = routing.n_choices, routing.n_options
        self._positions = np.arange(len(choices))

    def forward(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return values ``(batch,)``, and log-probabilities and entropies ``(2, batch)``, discrete part first."""
        network, n_choices, size = self.network, self.n_choices, len(rows)
        inputs = self.inputs.take(rows, 0).T
        outputs = network.actor.forward(inputs)
        output_rows = self.outputs.take(rows, 1)
        cells = output_rows * size + self._positions[:size]  # as indices into the flattened outputs
        chosen, means = cells[:n_choices], cells[n_choices:]
        log_prob, entropy = np.empty((2, size), np.float32), np.empty((2, size), np.float32)

        # Choices: a softmax over each one's logits, computed in place
        logs = outputs[: self.n_options]
        illegal = None if self.illegal is None else self.illegal.take(rows, 0).T
        if illegal is not None:
            np.copyto(logs[: len(illegal)], MASKED, where=illegal)
        logs -= self._spread(self._by_choice(np.maximum, logs))
        probs = np.exp(np.maximum(logs, LOWEST_LOGIT))
        if illegal is not None:
            probs[: len(illegal)] *= logs[: len(illegal)] > MASKED / 2
        totals = self._by_choice(np.add, probs)
        probs /= self._spread(totals)
        logs -= self._spread(np.log(totals))
        chosen_logs = logs.take(chosen)
        weighted = np.multiply(probs, logs, logs)
        choice_entropy = -self._by_choice(np.add, weighted)
        counted = None if self.active_choices is None else self.active_choices.take(rows, 1)
        log_prob[0] = sum_rows(chosen_logs if counted is None else chosen_logs * counted)
        entropy[0] = sum_rows(choice_entropy if counted is None else choice_entropy * counted)

        # Parameters: a Gaussian for each active column
        columns = self.columns.take(rows, 2)
        values, active = columns[0], columns[1]
        heads = output_rows[n_choices:] - self.n_options
        squashed = np.tanh(outputs.take(means, mode="clip") / LIMIT)
        log_std = network.log_std.take(heads, mode="clip")
        precision = active / np.exp(log_std)
        deviation = (values - LIMIT * squashed) * precision
        excess = deviation * deviation - active
        entropy[1] = sum_rows((log_std + UNIT_ENTROPY) * active)
        log_prob[1] = MINUS_HALF * sum_rows(excess) - entropy[1]

        self._choices = probs, weighted, choice_entropy, chosen, counted
        self._parameters = squashed, precision, deviation, excess, active, heads, means
        return network.critic.forward(inputs)[0], log_prob, entropy

    def backward(self, d_values: np.ndarray, d_log_prob: np.ndarray, d_entropy: tuple[float, float]) -> None:
        """Fill the network's gradient, from the loss's derivatives by each result of the last ``forward``."""
        network, n_heads = self.network, len(self.network.log_std)
        d_discrete, d_continuous = d_log_prob[:1], d_log_prob[-1:]  # one row serves both under a joint ratio
        d_outputs = np.zeros((self.n_options + n_heads + 1, len(d_values)), np.float32)
        cells = d_outputs.reshape(-1)

        # d log p(a) / d logit_i = [i = a] - p_i, and d H / d logit_i = -p_i (log p_i + H)
        probs, weighted, choice_entropy, chosen, counted = self._choices
        d_logits = d_outputs[: self.n_options]
        if d_entropy[0]:
            np.multiply(probs, self._spread(-d_entropy[0] * choice_entropy - d_discrete), d_logits)
            weighted *= d_entropy[0]
            d_logits -= weighted
        else:
            np.multiply(probs, -d_discrete, d_logits)
        cells[chosen] += d_discrete
        if counted is not None:
            d_logits *= self._spread(counted)

        # With u = (x - mean) / std: d log p / d mean = u / std, d log p / d log std = u² - 1, d H / d log std = 1
        squashed, precision, deviation, excess, active, heads, means = self._parameters
        cells[means] = d_continuous * deviation * precision * (ONE - squashed * squashed)
        d_log_std = d_continuous * excess
        if d_entropy[1]:
            d_log_std += d_entropy[1] * active
        network.log_std_gradient[:] = np.bincount(heads.ravel(), d_log_std.ravel(), n_heads)[:n_heads]

        network.actor.backward(d_outputs[:-1])
        network.critic.backward(d_values[None])

    def _by_choice(self, operation: np.ufunc, per_option: np.ndarray) -> np.ndarray:
        if self.n_choices == 1:
            return operation.reduce(per_option, keepdims=True)
        if self.routing.equal_choices:
            return operation.reduce(per_option.reshape(self.n_choices, -1, per_option.shape[1]), 1)
        return operation.reduceat(per_option, self.routing.choice_first_option, 0)

    def _spread(self, per_choice: np.ndarray) -> np.ndarray:
        return per_choice if self.n_choices == 1 else per_choice.take(self.routing.option_choice, 0)
