"""Keeping the engine's views of a model for as long as the model stays as it was."""

from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter, getitem
from typing import Any, TypeVar

import torch as th

from sb3_hybrid.fast import support

Compiled = TypeVar("Compiled")

MAX_CACHED = 8
_address: Any = th.Tensor.data_ptr
_training_flags = attrgetter("requires_grad", *support.WEIGHT_HOOKS)


class Binding:
    """
    The allow-list's verdict on a model, and the compiled implementations that were built on its memory.

    The allow-list takes a hundred times as long as a step. So this lists all that the verdict and those depend on,
    and :meth:`check` only compares that with what it was. A copy of a binding starts empty.
    """

    def __init__(self) -> None:
        self.unsupported_reason: support.Reason | None = None
        self._owners: tuple[Any, ...] = ()
        self._cache: dict[Hashable, Any] = {}

    def __reduce__(self) -> Any:
        return type(self), ()

    def check(self, policy: Any, *optimizers: Any) -> support.Reason | None:
        """
        Return why the model needs torch, or None. If it has changed, the cache is emptied.

        :param optimizers: Those that will train the policy, if any.
        """
        try:
            if self._owners == (policy, *optimizers) and self._fingerprint() == self._known:
                return self.unsupported_reason
        except (LookupError, AttributeError, TypeError):  # a module or weight was removed
            pass
        self._cache.clear()
        self.unsupported_reason = support.unsupported_reason(policy, optimizers)
        self._watch(policy, optimizers)
        return self.unsupported_reason

    @property
    def is_bound(self) -> bool:
        """Whether the engine has run the model since it last changed."""
        return bool(self._cache)

    def cached(self, build: Callable[..., Compiled], *arguments: Hashable) -> Compiled:
        """Return ``build(*arguments)``, made once. Call :meth:`check` first."""
        key = (build, *arguments)
        if key not in self._cache:
            if len(self._cache) == MAX_CACHED:
                del self._cache[next(iter(self._cache))]
            self._cache[key] = build(*arguments)
            self._watch(self._owners[0], self._owners[1:])  # building may have started the optimiser's state
        return self._cache[key]

    def _watch(self, policy: Any, optimizers: Sequence[Any]) -> None:
        self._owners = (policy, *optimizers)
        modules = list(policy.modules())
        self._hooks = [getattr(module, hooks, ()) for module in modules for hooks in support.MODULE_HOOKS]
        self._hooks += support.GLOBAL_HOOKS
        # Adding a weight or replacing a method changes the length of one of these dicts
        self._sized = [*map(vars, modules), *(module._parameters for module in modules)]
        self._children = [module._modules for module in modules if module._modules]
        self._classes = [vars(kind) for kind in {base for module in modules for base in type(module).__mro__[:-2]}]
        holders = [holder for module in modules for holder in (module._parameters, module._buffers)]
        for optimizer in optimizers:
            self._sized += [vars(optimizer), optimizer.state, optimizer.param_groups]
            self._hooks += [getattr(optimizer, hooks, ()) for hooks in support.OPTIMIZER_HOOKS]
            self._sized += [group["params"] for group in optimizer.param_groups]
            self._classes.append(vars(type(optimizer)))
            holders += optimizer.state.values()
        tensors = [(holder, key) for holder in holders for key, value in holder.items() if th.is_tensor(value)]
        self._holders, self._keys = zip(*tensors, strict=True)
        self._weights = list(policy.parameters()) if optimizers else []
        self._known = self._fingerprint(copy=True)

    def _fingerprint(self, copy: bool = False) -> list[Any]:
        return [
            list(map(id, filter(None, self._hooks))),
            list(map(len, self._sized)),
            list(map(dict, self._children)) if copy else self._children,
            list(map(dict, self._classes)) if copy else self._classes,
            list(map(_address, map(getitem, self._holders, self._keys))),
            [(trains, bool(first), bool(second)) for trains, first, second in map(_training_flags, self._weights)],
            [
                (id(optimizer.param_groups), *map(id, optimizer.state.values()), *map(_variant, optimizer.param_groups))
                for optimizer in self._owners[1:]
            ],
        ]


def _variant(group: dict[str, Any]) -> list[Any]:
    return [value for name, value in group.items() if name not in support.ADAM_OPTIONS]
