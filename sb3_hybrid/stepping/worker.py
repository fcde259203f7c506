"""
What runs in a worker process: a group of envs, which answers the calls that come down a pipe.

Workers are sent this module's code, so it imports only what :mod:`~sb3_hybrid.stepping.group` may.
"""

import copy
import io
import os
import pickle
import pkgutil
import signal
import threading
import time
import traceback
import warnings
from contextlib import suppress
from typing import Any

import cloudpickle
import gymnasium as gym

from sb3_hybrid.stepping.group import EnvGroup, EnvTraits

PARENT_CHECK_SECONDS = 0.5
# The classes that came from the parent by value, each with a name for it there
_parents_classes: dict[type, str] = {}


def serve(pipe: Any, lifeline: Any, parent: int) -> None:
    """
    Answer each ``(method, arguments)`` with ``(result, None)``, or with ``(None, what went wrong)``.

    The method is ``"build"``, and then any of the :class:`EnvGroup` that this has made.
    """
    # Ctrl-C is the parent's to handle. SIG_IGN would be inherited by the programs that an env starts.
    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=_exit_without, args=(lifeline, parent), daemon=True).start()
    group: Any = None
    method = None
    with suppress(EOFError, OSError):  # the parent has closed the pipe
        while method != "close":
            message = pipe.recv_bytes()
            try:
                method, arguments = _loads(message)
                if method == "build":
                    group = _build(*arguments)
                reply = _dumps((group.description if method == "build" else getattr(group, method)(*arguments), None))
            except Exception as error:
                reply = _dumps((None, (_portable(error), traceback.format_exc(), group and group.failure)))
            pipe.send_bytes(reply)
    if method != "close" and group is not None:
        group.close()


def _build(makers: Any, seeds: Any, traits: EnvTraits, specs: dict[str, bytes]) -> EnvGroup:
    """:param specs: The parent's ids. A module that is imported for one of them may register them again."""
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for name, spec in specs.items():
        with suppress(Exception):  # it may be one that this env does not need
            gym.registry.setdefault(name, _loads(spec))
    return EnvGroup(makers, seeds, traits)


def _loads(message: bytes) -> Any:
    value, classes = pickle.loads(message)
    _parents_classes.update(classes)
    return value


class _ReplyPickler(cloudpickle.Pickler):
    """Sends the parent's classes back by name. By value, they would be written over its own."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and obj in _parents_classes:
            return pkgutil.resolve_name, (_parents_classes[obj],)
        return super().reducer_override(obj)


def _dumps(value: Any) -> bytes:
    file = io.BytesIO()
    _ReplyPickler(file).dump(value)
    return file.getvalue()


def _portable(error: Exception) -> Exception:
    """Not every error can be pickled, or be built again from its arguments."""
    try:
        _dumps(error)
        return copy.copy(error)
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def _exit_without(lifeline: Any, parent: int) -> None:
    """A parent that is killed cannot stop a worker that is busy in an env."""
    # Its end of the lifeline closes, unless it has forked. On Windows, getppid never changes.
    with suppress(OSError):
        while not lifeline.poll(PARENT_CHECK_SECONDS) and os.getppid() == parent:
            pass
    time.sleep(PARENT_CHECK_SECONDS)  # an idle worker closes its envs
    os._exit(1)
