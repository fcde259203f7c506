"""The distribution over hybrid actions: categorical choices, and Gaussian parameters that follow them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch as th

from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.distributions.followers import OptionScores, gumbel_noise
from sb3_hybrid.distributions.tensor_layout import TensorLayout

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

Noise = Callable[[th.Tensor], th.Tensor]


class Parts(NamedTuple):
    """A quantity split between the choices and the parameters, each ``(batch,)``."""

    discrete: th.Tensor
    continuous: th.Tensor

    @property
    def joint(self) -> th.Tensor:
        return self.discrete + self.continuous


class Selection(NamedTuple):
    """A batch of actions, with all that was looked up to score them."""

    actions: CompactActions
    head: th.Tensor
    active: th.Tensor


class HybridDistribution:
    """
    A batch of distributions over flat actions. It is a value: nothing changes after construction.

    Each choice is categorical, given its leaders if it has any. Given the choices, each active parameter is an
    independent Gaussian. Inactive choices and parameters add nothing to any result, nor to its gradient.

    :param layout: The action space's layout.
    :param logits: ``(batch, n_options)``, or scores that bring their own masks and what followers need.
    :param mean: ``(batch, n_heads)``.
    :param log_std: ``(n_heads,)`` or ``(batch, n_heads)``.
    """

    def __init__(self, layout: TensorLayout, logits: th.Tensor | OptionScores, mean: th.Tensor, log_std: th.Tensor):
        self.layout = layout
        self.scores = logits if isinstance(logits, OptionScores) else OptionScores(layout, logits)
        self.mean = mean
        self.log_std = log_std.expand_as(mean)
        self._log_probs: th.Tensor | None = None
        if not layout.draws_in_turn:
            self._log_probs = layout.log_softmax(layout.apply_mask(self.scores.scores, self.scores.mask))

    def masked(
        self, mask: th.Tensor | None, tables: th.Tensor | None = None, totals: th.Tensor | None = None
    ) -> "HybridDistribution":
        """This distribution, restricted to the legal options."""
        if self.scores.mask is not None:
            mask = self.scores.mask if mask is None else mask * self.scores.mask
        scores = replace(self.scores, mask=mask, tables=self.scores.tables if tables is None else tables, totals=totals)
        return HybridDistribution(self.layout, scores, self.mean, self.log_std)

    def option_log_probs_given(self, choices: th.Tensor) -> th.Tensor:
        """Each option's log-probability when the leaders take the options in ``choices``."""
        return self.scores.log_probs(choices) if self._log_probs is None else self._log_probs

    def draw(
        self, deterministic: bool = False, noise: Noise = gumbel_noise, parameter_noise: Noise = th.randn_like
    ) -> Selection:
        """
        Sample actions, or take the likeliest option of each choice in turn, with the parameters' means.

        :param noise: Gives the Gumbel noise for the options' scores.
        :param parameter_noise: Gives the standard normal noise for the columns.
        """
        choices = self.scores.pick(None if deterministic else noise(self.scores.scores))
        head, active = self.layout.routing.heads(choices)
        values = self.mean.gather(1, head)
        if not deterministic:
            values = values.addcmul(self.log_std.gather(1, head).exp(), parameter_noise(values))
        return Selection(CompactActions(choices, values * active), head, active)

    def select(self, actions: th.Tensor | CompactActions | Selection) -> Selection:
        """Look flat or compact actions up once, for several of the methods below."""
        if isinstance(actions, Selection):
            return actions
        routing = self.layout.routing
        if isinstance(actions, CompactActions):
            return Selection(actions, *routing.heads(actions.choices))
        choices = self.layout.choices(actions)
        head, active = routing.heads(choices)
        return Selection(CompactActions(choices, routing.column_values(actions, head, active)), head, active)

    def flatten(self, selection: Selection) -> th.Tensor:
        actions, head, active = selection
        return self.layout.expand(actions, self.layout.routing.parameter_slots(head, active))

    def get_actions(self, deterministic: bool = False) -> th.Tensor:
        return self.flatten(self.draw(deterministic))

    def sample(self) -> th.Tensor:
        return self.get_actions()

    def mode(self) -> th.Tensor:
        return self.get_actions(deterministic=True)

    def log_prob_parts(self, actions: th.Tensor | CompactActions | Selection) -> Parts:
        chosen, densities = self.log_probs_apart(actions)
        return Parts(chosen.sum(1), densities.sum(1))

    def log_probs_apart(self, actions: th.Tensor | CompactActions | Selection) -> tuple[th.Tensor, th.Tensor]:
        """The log-probability of each choice, and the log-density of each column. Inactive ones have 0."""
        (choices, values), head, active = self.select(actions)
        chosen = self.option_log_probs_given(choices).gather(1, choices + self.layout.routing.choice_first_option)
        log_std = self.log_std.gather(1, head)
        deviation = (values - self.mean.gather(1, head)) * active / log_std.exp()
        log_density = th.addcmul(-LOG_SQRT_2PI - log_std, deviation, deviation, value=-0.5)
        return self._only_active(chosen, choices), log_density * active

    def log_prob(self, actions: th.Tensor | CompactActions | Selection) -> th.Tensor:
        return self.log_prob_parts(actions).joint

    def entropy_parts(self, actions: th.Tensor | CompactActions | Selection | None = None) -> Parts:
        """
        The exact entropy or, given actions, the entropy of the parts that are active in them, given their leaders.

        For sampled actions the second has the first as its mean. Training uses it: it leaves inactive parts alone,
        and does not push a choice toward the options that have more parameters. Choices that are drawn in turn
        have too many combinations to sum over, so there the first is estimated by the second.
        """
        actions = self.draw() if actions is None and self.layout.draws_in_turn else actions
        if actions is None:
            return self._expect(lambda log_probs: -log_probs, self.log_std + (LOG_SQRT_2PI + 0.5))
        (choices, _), head, active = self.select(actions)
        log_probs = self.option_log_probs_given(choices)
        per_choice = -self.layout.sum_by_choice(log_probs.exp() * log_probs)
        per_column = self.log_std.gather(1, head) + (LOG_SQRT_2PI + 0.5)
        return Parts(self._sum_active(per_choice, choices), (per_column * active).sum(1))

    def bounds_loss(self, actions: th.Tensor | CompactActions | Selection) -> th.Tensor:
        """How far the active parameters' means are past ±1, and their log standard deviations past 0, squared."""
        _, head, active = self.select(actions)
        excess = (self.mean.abs() - 1).relu().square() + self.log_std.relu().square()
        return (excess.gather(1, head) * active).sum(1)

    def entropy(self) -> th.Tensor:
        return self.entropy_parts().joint

    def kl_parts(
        self, other: "HybridDistribution", actions: th.Tensor | CompactActions | Selection | None = None
    ) -> Parts:
        """
        The exact KL(self ‖ other) or, given actions, the KL of the parts that are active in them, given their leaders.

        For actions sampled from either distribution, the mean of the second agrees with the first to second order.
        """
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) / other.log_std.exp()
        per_head = 0.5 * ((2 * log_ratio).exp() + shift**2 - 1) - log_ratio
        actions = other.draw() if actions is None and self.layout.draws_in_turn else actions
        if actions is None:
            return self._expect(th.sub, per_head, other)
        (choices, _), head, active = self.select(actions)
        own, theirs = self.option_log_probs_given(choices), other.option_log_probs_given(choices)
        per_choice = self.layout.sum_by_choice(own.exp() * (own - theirs))
        return Parts(self._sum_active(per_choice, choices), (per_head.gather(1, head) * active).sum(1))

    @property
    def distribution(self) -> "_Joint":
        """What SB3's ``kl_divergence`` hands to torch."""
        return _Joint(self)

    def _sum_active(self, per_choice: th.Tensor, choices: th.Tensor) -> th.Tensor:
        return self._only_active(per_choice, choices).sum(1)

    def _only_active(self, per_choice: th.Tensor, choices: th.Tensor) -> th.Tensor:
        routing = self.layout.routing
        return per_choice * routing.active_choices(choices) if routing.conditional_choices else per_choice

    def _expect(
        self, per_option: Callable[..., th.Tensor], per_head: th.Tensor, *others: "HybridDistribution"
    ) -> Parts:
        """
        The expected sum over the options taken and over heads, counting only the active ones.

        :param per_option: A function of the options' log-probabilities, under this distribution and ``others``.
        """
        assert self._log_probs is not None
        routing, probs = self.layout.routing, self._log_probs.exp()
        per_choice = self.layout.sum_by_choice(probs * per_option(*(each._log_probs for each in (self, *others))))
        zeros = probs.new_zeros(len(probs), 1)
        options = (routing.choice_first_option[routing.term_choice] + routing.term_option)[1:]
        conditions = zeros.repeat(1, len(routing.condition_rule))
        conditions = conditions.index_add(1, routing.term_condition[1:], probs[:, options])
        # A rule's conditions are on different choices, so their probabilities multiply
        rules = zeros.repeat(1, len(routing.rule_size))
        rules = rules.index_add(1, routing.condition_rule, conditions.clamp_min(1e-12).log()).exp()
        owners = th.cat([probs, zeros + (routing.option_head_count[-1] > 0)], 1)
        head_weights = owners[:, routing.head_option] * rules[:, routing.head_rule]
        return Parts((per_choice * rules[:, routing.choice_rule]).sum(1), (per_head * head_weights).sum(1))


class _Joint(th.distributions.Distribution):
    def __init__(self, hybrid: HybridDistribution):
        super().__init__(hybrid.mean.shape[:1], validate_args=False)
        self.hybrid = hybrid


@th.distributions.register_kl(_Joint, _Joint)
def _kl_divergence(p: _Joint, q: _Joint) -> th.Tensor:
    return p.hybrid.kl_parts(q.hybrid).joint
