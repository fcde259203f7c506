"""Steps with a teacher's actions, in a model's own spaces."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_hybrid.buffers.rollout import stack_steps
from sb3_hybrid.utils.infos import read_info


class Step(NamedTuple):
    """One step or, with arrays for fields, many. Those of an episode are in order."""

    observation: Any
    taught: np.ndarray  # a flat action, as is the next
    played: np.ndarray
    reward: Any
    next_observation: Any
    terminated: Any
    done: Any
    last: Any  # no step follows, whether or not the episode is done
    costs: Any


def stack(steps: Sequence[Step]) -> Step:
    *columns, costs = zip(*steps, strict=True)
    return Step._make([*map(stack_steps, columns), np.array(costs)])


def costs_in(info: Mapping[str, Any], model: Any) -> dict[str, Any]:
    """The part of an ``info`` that the model has limits on."""
    costs = {key: read_info(info, key) for key in getattr(model, "cost_limits", None) or ()}
    return {key: cost for key, cost in costs.items() if cost is not None}
