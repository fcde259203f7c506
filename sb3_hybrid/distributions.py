"""The distribution over hybrid actions: categorical choices, and Gaussian parameters that follow them."""

import math
from typing import NamedTuple

import torch as th

from sb3_hybrid.actions.routing import CompactActions
from sb3_hybrid.tensor_layout import TensorLayout

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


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

    Choices are independent. Given the choices, each active parameter is an independent Gaussian. Inactive choices and
    parameters add nothing to any result, nor to its gradient.

    :param layout: The action space's layout.
    :param logits: ``(batch, n_options)``.
    :param mean: ``(batch, n_heads)``.
    :param log_std: ``(n_heads,)`` or ``(batch, n_heads)``.
    :param mask: Flags for the legal options of the k-way choices.
    """

    def __init__(
        self,
        layout: TensorLayout,
        logits: th.Tensor,
        mean: th.Tensor,
        log_std: th.Tensor,
        mask: th.Tensor | None = None,
    ):
        self.layout = layout
        self.option_log_probs = layout.log_softmax(layout.apply_mask(logits, mask))
        self.mean = mean
        self.log_std = log_std.expand_as(mean)

    def masked(self, mask: th.Tensor) -> "HybridDistribution":
        """This distribution, restricted to the legal options."""
        return HybridDistribution(self.layout, self.option_log_probs, self.mean, self.log_std, mask)

    def draw(self, deterministic: bool = False) -> Selection:
        """Sample actions, or take the likeliest options with their parameters' means."""
        scores = self.option_log_probs.detach()
        if not deterministic:  # the Gumbel-max trick samples all choices at once
            scores = scores - th.rand_like(scores).clamp_min_(1e-20).log_().neg_().log_()
        choices = self.layout.best_options(scores)
        head, active = self.layout.routing.heads(choices)
        values = self.mean.gather(1, head)
        if not deterministic:
            values = values.addcmul(self.log_std.gather(1, head).exp(), th.randn_like(values))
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
        return Selection(CompactActions(choices, actions.gather(1, routing.head_slot[head] * active)), head, active)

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
        (choices, values), head, active = self.select(actions)
        chosen = self.option_log_probs.gather(1, choices + self.layout.routing.choice_first_option)
        log_std = self.log_std.gather(1, head)
        deviation = (values - self.mean.gather(1, head)) * active / log_std.exp()
        log_density = th.addcmul(-LOG_SQRT_2PI - log_std, deviation, deviation, value=-0.5)
        return Parts(self._sum_active(chosen, choices), (log_density * active).sum(1))

    def log_prob(self, actions: th.Tensor | CompactActions | Selection) -> th.Tensor:
        return self.log_prob_parts(actions).joint

    def entropy_parts(self, actions: th.Tensor | CompactActions | Selection | None = None) -> Parts:
        """
        The exact entropy or, given actions, the entropy of the parts that are active in them.

        For sampled actions the second has the first as its mean. Training uses it: it leaves inactive parts alone,
        and does not push a choice toward the options that have more parameters.
        """
        per_choice = -self.layout.sum_by_choice(self.option_log_probs.exp() * self.option_log_probs)
        if actions is None:
            return self._expect(per_choice, self.log_std + (LOG_SQRT_2PI + 0.5))
        (choices, _), head, active = self.select(actions)
        per_column = self.log_std.gather(1, head) + (LOG_SQRT_2PI + 0.5)
        return Parts(self._sum_active(per_choice, choices), (per_column * active).sum(1))

    def entropy(self) -> th.Tensor:
        return self.entropy_parts().joint

    def kl_parts(self, other: "HybridDistribution") -> Parts:
        """The exact KL(self ‖ other)."""
        log_probs = self.option_log_probs
        per_choice = self.layout.sum_by_choice(log_probs.exp() * (log_probs - other.option_log_probs))
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) / other.log_std.exp()
        return self._expect(per_choice, 0.5 * ((2 * log_ratio).exp() + shift**2 - 1) - log_ratio)

    @property
    def distribution(self) -> "_Joint":
        """What SB3's ``kl_divergence`` hands to torch."""
        return _Joint(self)

    def _sum_active(self, per_choice: th.Tensor, choices: th.Tensor) -> th.Tensor:
        routing = self.layout.routing
        return (per_choice * routing.active_choices(choices) if routing.conditional_choices else per_choice).sum(1)

    def _expect(self, per_choice: th.Tensor, per_head: th.Tensor) -> Parts:
        """Sum over choices and over heads, each weighted by its probability of being active."""
        routing, probs = self.layout.routing, self.option_log_probs.exp()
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
