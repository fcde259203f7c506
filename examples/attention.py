"""A network of your own: the rows of all kinds attend to each other before they give their outputs."""

from typing import Any

import torch as th
from torch import nn

from sb3_hybrid import HybridPPO, evaluate
from sb3_hybrid.policies.entity_network import EntityNetwork
from sb3_hybrid.policies.networks import EntityNetworks


class AttendingRows(EntityNetwork):
    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.attention = nn.MultiheadAttention(self.width, num_heads=2, add_zero_attn=True, batch_first=True)

    def mix(self, rows: list[th.Tensor], present: list[Any]) -> list[th.Tensor]:
        flags = [th.ones_like(own[..., :1]) if each is None else each for own, each in zip(rows, present, strict=True)]
        tokens, absent = th.cat(rows, 1), th.cat(flags, 1)[..., 0] == 0
        tokens = tokens + self.attention(tokens, tokens, tokens, key_padding_mask=absent, need_weights=False)[0]
        return list(tokens.split([own.shape[1] for own in rows], 1))


class AttentionNetwork(EntityNetworks):
    part_class = AttendingRows


if __name__ == "__main__":
    from envs.power_budget import PowerBudget

    model = HybridPPO("HybridPolicy", PowerBudget, preset="auto", policy_kwargs={"network_class": AttentionNetwork})
    print(evaluate(model.learn(20_000), PowerBudget(users=10), 100, seed=0))
