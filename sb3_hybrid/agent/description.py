"""The format of a shared agent: a JSON description, beside weights as safetensors."""

import hashlib
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_hybrid.actions import HybridActionSpace
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.schema import build_space, describe_space
from sb3_hybrid.agent import catalog, limits
from sb3_hybrid.agent.actions import HybridActions
from sb3_hybrid.agent.agent import Agent
from sb3_hybrid.agent.inputs import Inputs
from sb3_hybrid.evaluation.episodes.randomness import private_randomness
from sb3_hybrid.fast.devices import choose_device
from sb3_hybrid.fast.support import unsupported_reason
from sb3_hybrid.files import formats
from sb3_hybrid.utils.extras import require

FORMAT = "sb3-hybrid agent"

DESCRIPTION = "agent.json"
WEIGHTS = "model.safetensors"
ARCHIVE = "model.zip"


class DamagedFile(ValueError):
    """A file does not hold what was saved in it."""

    def __init__(self, name: str, problem: Any):
        super().__init__(
            f"{name} is damaged: {problem}. Download it again (in a git clone: git lfs pull), or try another revision."
        )


def describe(model: BaseAlgorithm, agent: Agent) -> dict[str, Any]:
    """The part of the description that acting needs."""
    try:
        policy, needs_code = catalog.describe_policy(model), None
    except catalog.NeedsCode as error:
        policy, needs_code = None, str(error)
    actions = agent.actions
    return {
        "format": FORMAT,
        "format_version": formats.AGENT.version,
        "algorithm": catalog.algorithm_of(model).__name__,
        "policy": policy,
        "needs_code": needs_code,
        "layout": actions.layout.description if isinstance(actions, HybridActions) else None,
        "action_space": None if isinstance(actions, HybridActions) else describe_space(actions.space),
        "observations": agent.inputs.describe(),
    }


def description_file(description: dict[str, Any], files: Mapping[str, bytes]) -> bytes:
    """The content of the description's file, with a checksum for each of the other files."""
    checksums = {name: checksum(content) for name, content in sorted(files.items())}
    return json.dumps({**description, "files": checksums}, indent=1, allow_nan=False).encode() + b"\n"


def pack_weights(agent: Agent) -> bytes:
    # Copies, since safetensors refuses tensors that share memory, as a shared extractor's do
    weights = {name: value.detach().cpu().contiguous().clone() for name, value in agent.policy.state_dict().items()}
    return require("safetensors.torch", "hub").save(weights)


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def is_file_name(name: Any) -> bool:
    """Whether a name stays inside a repository on every system, and clear of git's own folder."""
    return (
        isinstance(name, str)
        and not re.search(r"[\\:\x00-\x1f]", name)
        and not {"", ".", "..", ".git"} & set(name.lower().split("/"))
    )


def listed_files(content: bytes) -> dict[str, str]:
    """The checksums in a description, by file name. Empty if ``content`` is anything else."""
    try:
        description = json.loads(content)
        files = description["files"] if description["format"] == FORMAT else {}
        return {name: digest for name, digest in files.items() if is_file_name(name)}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


class SavedAgent:
    """
    The files of an agent, of any version. Only the description is read at first.

    :param read: Returns the content of a file of the repository.
    """

    def __init__(self, read: Callable[[str], bytes]):
        self._read = read
        content = read(DESCRIPTION)
        with parsing(DESCRIPTION):
            self.description: dict[str, Any] = json.loads(content)
            if self.description["format"] != FORMAT:
                raise ValueError("sb3-hybrid did not write it")
            self.version = formats.AGENT.check(self.description["format_version"])
            self.algorithm: type[BaseAlgorithm] = catalog.look_up(catalog.ALGORITHMS, self.description["algorithm"])
            self.needs_code: str | None = self.description["needs_code"]
            self.checksums = {name: digest for name, digest in self.description["files"].items() if is_file_name(name)}

    def read(self, name: str) -> bytes:
        """Return one of the other files, if it is as it was saved."""
        if name not in self.checksums:
            raise DamagedFile(DESCRIPTION, f"it lists no {name}")
        content = self._read(name)
        if checksum(content) != self.checksums[name]:
            raise DamagedFile(name, f"its checksum is not the one in {DESCRIPTION}")
        return content

    def build(self, trust_remote_code: bool = False, device: th.device | str = "cpu") -> Agent:
        """Rebuild the agent. Only a policy that needs code is unpickled, and only with ``trust_remote_code``."""
        if self.needs_code and not trust_remote_code:
            raise ValueError(
                f"This agent cannot be rebuilt from its description, because it uses {self.needs_code!r:.200}. Loading "
                f"it unpickles {ARCHIVE}, which can run any code. If you trust its author, pass trust_remote_code=True."
            )
        content = self.read(ARCHIVE if self.needs_code else WEIGHTS)
        with parsing(DESCRIPTION):
            inputs, action_space = self._build_spaces(None if self.needs_code else len(content))
        # Building a network draws from the generators that the caller's own training may be using
        with private_randomness(None, 0):
            if self.needs_code:
                policy = self.algorithm.load(io.BytesIO(content), device="cpu", verbose=0).policy
            else:
                safetensors = require("safetensors.torch", "hub")
                with parsing(DESCRIPTION), limits.TensorBudget(len(content)):
                    policy = catalog.build_policy(
                        self.algorithm, self.description["policy"], inputs.policy_space, action_space
                    )
                with parsing(f"{WEIGHTS} or {DESCRIPTION}"):
                    policy.load_state_dict(safetensors.load(content))
        normalizes = getattr(policy, "normalizer", None) is not None
        return Agent(policy.to(choose_device(device, lambda: bool(unsupported_reason(policy, ())), normalizes)), inputs)

    def _build_spaces(self, weights_size: int | None) -> tuple[Inputs, spaces.Space]:
        layout, observations = self.description["layout"], self.description["observations"]
        if layout is not None:  # before its space is read
            formats.ACTION_SPACE.check(layout["format_version"])
        actions = self.description["action_space"] if layout is None else layout["space"]
        if weights_size is not None:
            for space in actions, observations["raw_space"], observations["policy_space"]:
                limits.check_space(space, weights_size, bool(layout and layout.get("entities")))
        space = (
            build_space(actions) if layout is None else HybridActionSpace.from_layout(Layout.from_description(layout))
        )
        return Inputs.from_description(observations, space), space


@contextmanager
def parsing(name: str) -> Iterator[None]:
    """Report any error as damage to a file: a bad value can surface as any error of json, NumPy, Gymnasium or torch."""
    try:
        yield
    except (formats.NewerFormatError, DamagedFile):
        raise
    except Exception as error:
        raise DamagedFile(name, f"it has no {error}" if isinstance(error, KeyError) else error) from error
