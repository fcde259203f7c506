"""Loading a shared agent."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch as th

from sb3_hybrid.agent.agent import Agent
from sb3_hybrid.agent.description import DamagedFile, SavedAgent
from sb3_hybrid.agent.inputs import Inputs
from sb3_hybrid.evaluation.episodes.players import at_size_of
from sb3_hybrid.files.writing import PathLike
from sb3_hybrid.hub.client import Downloads, is_repo_id
from sb3_hybrid.hub.folders import read_file
from sb3_hybrid.stepping.making import as_vec_env, make_envs

Result = TypeVar("Result")


def load_from_hub(
    repo_id_or_folder: PathLike,
    *,
    revision: str | None = None,
    trust_remote_code: bool = False,
    token: str | None = None,
    device: th.device | str = "cpu",
    env: Any = None,
) -> Agent:
    """
    Load what :func:`push_to_hub` or :func:`save_for_hub` made, as an agent for the raw env.

    Without ``trust_remote_code``, nothing is unpickled and no name from the files is imported.

    :param repo_id_or_folder: ``"owner/name"`` on the Hub, or a local folder. A folder of that name comes first.
    :param revision: A branch, tag or commit on the Hub. By default, the latest.
    :param trust_remote_code: Allow an agent that has custom code, such as its own extractor. That unpickles its SB3
        zip, which can run any code.
    :param token: For a private repository. By default, the one from ``hf auth login`` or ``HF_TOKEN``.
    :param device: Where the policy runs. ``"auto"`` is the CPU for an MLP, and otherwise a GPU if there is one.
    :param env: For an agent with entities, a raw env with other counts to act in.
    """
    if not isinstance(trust_remote_code, bool):  # the string "False" would count as consent
        raise TypeError(f"trust_remote_code must be True or False, not {trust_remote_code!r}.")
    agent = open_repository(repo_id_or_folder, revision, token, lambda saved: saved.build(trust_remote_code, device))
    if env is None:
        return agent
    policy, wrapped = at_size_of(agent, as_vec_env(make_envs(env)))
    if policy is agent:
        return agent
    return Agent(policy, Inputs(wrapped.native_observation_space, policy.observation_space, policy.action_space))  # type: ignore[attr-defined]


def open_repository(
    source: PathLike, revision: str | None, token: str | None, use: Callable[[SavedAgent], Result]
) -> Result:
    """Call ``use`` with the agent in a folder or on the Hub. A damaged file is downloaded again."""
    if os.path.isdir(source):
        if revision is not None:
            raise ValueError(f"{source} is a local folder, which has no revisions. Omit revision.")
        return use(SavedAgent(partial(read_file, Path(source))))
    if not is_repo_id(source) or os.path.exists(source):
        raise FileNotFoundError(
            f"{source} is neither a folder nor a repository id. Pass the folder of save_for_hub, "
            "or 'owner/name' as a string."
        )
    try:
        return use(SavedAgent(Downloads(str(source), revision, token).read))
    except DamagedFile as damage:
        # The damage may be in the cache, where it would stay for good
        try:
            return use(SavedAgent(Downloads(str(source), revision, token, refresh=True).read))
        except (ConnectionError, ValueError):
            raise damage from damage.__cause__
