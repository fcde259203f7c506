"""Stopping on Ctrl-C and SIGTERM without losing work."""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv


class StopOnSignal(BaseCallback):
    """
    Turns Ctrl-C and SIGTERM into one ``KeyboardInterrupt`` between two steps, when no update or record is half done.

    :param patience: The seconds to wait for that moment. Then it is raised wherever the program is, so that a slow
        env or a long evaluation does not use up the time that a scheduler leaves for saving.
    """

    reads_policy_outputs = False

    def __init__(self, patience: float = 3.0) -> None:
        super().__init__()
        self.received: int | None = None
        self._timer = threading.Timer(patience, self._insist)
        self._overdue = False
        self._may_raise = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Within this, a signal is only noted, except within :meth:`interruptible`."""
        with ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    if signal.getsignal(number) not in (signal.SIG_IGN, None):
                        restore.callback(signal.signal, number, signal.signal(number, self._note))
            try:
                yield
            finally:
                self._timer.cancel()
        if self.received == signal.SIGTERM:
            raise SystemExit(128 + signal.SIGTERM)  # so that a script or a scheduler sees that the job is unfinished

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        self._may_raise = True
        try:
            yield
        finally:
            self._may_raise = False

    def _on_step(self) -> bool:
        # Not by returning False, after which the evaluation callback would play once more
        if self.received is not None and self.num_timesteps < self.model._total_timesteps:
            self._interrupt()
        return True

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received = number
            self._timer.start()
        elif self._overdue:
            self._interrupt()

    def _insist(self) -> None:
        assert self.received is not None
        self._overdue = True
        if hasattr(signal, "pthread_kill"):  # this also ends a blocking call
            signal.pthread_kill(threading.main_thread().ident or 0, self.received)
        else:
            _thread.interrupt_main(signal.Signals(self.received))

    def _interrupt(self) -> None:
        if self._may_raise:
            self._may_raise = False
            raise KeyboardInterrupt


def close_env(env: VecEnv) -> None:
    """Close an env whose processes may be gone, since a signal reaches them too."""
    if isinstance(env.unwrapped, SubprocVecEnv):
        env.unwrapped.waiting = False  # or it waits for answers that were already read
    with suppress(EOFError, ConnectionError):
        env.close()
