"""The version of every format that sb3_hybrid stores. A release reads its own version and all earlier ones."""

from typing import Any, NamedTuple


class NewerFormatError(ValueError):
    """What was stored needs a later release. It is not damaged."""


class Format(NamedTuple):
    """A stored format: what messages call it, and the latest version of it."""

    name: str
    version: int

    def check(self, found: Any, source: object = None) -> int:
        """
        Return the version that was found, unless this release cannot read it.

        :param source: The file, for the message.
        """
        if (version := int(found)) > self.version:
            raise NewerFormatError(
                f"{source or f'This {self.name}'} was saved in a newer format (version {version}) than this "
                f"sb3-hybrid reads (up to version {self.version}). Upgrade sb3-hybrid from the source that you "
                "installed it from."
            )
        return version


ACTION_SPACE = Format("action space", 4)
MODEL = Format("model", 4)
ROLLOUT_BUFFER = Format("rollout buffer", 1)
REPLAY_BUFFER = Format("replay buffer", 3)

TRAINING_LOG = Format("training log", 2)
EVALUATION_HISTORY = Format("evaluation history", 2)
BEST_MODEL_SCORE = Format("best model's score", 2)
EPISODE = Format("saved episode", 1)
BENCHMARK_RESULT = Format("benchmark result", 2)

AGENT = Format("agent", 4)
HUB_RESULTS = Format("agent's results", 2)
ONNX = Format("ONNX file", 2)
