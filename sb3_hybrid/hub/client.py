"""Talking to the Hub, through its own client."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelInfo, errors, get_token
from huggingface_hub.utils import validate_repo_id

from sb3_hybrid.agent.description import DESCRIPTION, listed_files

_SIGN_IN = "Run `hf auth login`, or set HF_TOKEN"
# What a repository may hold and still count as empty
_BOILERPLATE = re.compile(r"\.gitattributes|\.gitignore|LICEN[CS]E(\.\w+)?")


def is_repo_id(text: Any) -> bool:
    try:
        validate_repo_id(text)
    except errors.HFValidationError:
        return False
    return isinstance(text, str) and "/" in text


class Downloads:
    """
    The files of one commit of a repository, through the client's cache.

    :param refresh: Whether to download files that are in the cache already.
    """

    def __init__(self, repo_id: str, revision: str | None, token: str | None, refresh: bool = False):
        self._api = HfApi(token=token)
        self._repo_id, self._revision, self._refresh = repo_id, revision, refresh

    def read(self, name: str) -> bytes:
        with _explained(self._repo_id, f"download {name} from"):
            path = self._api.hf_hub_download(self._repo_id, name, revision=self._revision, force_download=self._refresh)
        # The cache names its folders after commits. Keeping to one means that a push cannot mix two models.
        self._revision = Path(path).parent.name
        return Path(path).read_bytes()


class Upload:
    """Checks that a push can start, and then makes it in one commit. The arguments are those of ``push_to_hub``."""

    def __init__(self, repo_id: str, private: bool | None, overwrite: bool, token: str | None):
        if not is_repo_id(repo_id):
            raise ValueError(f"{repo_id!r} is not a repository id. Write it as 'your-name/your-model'.")
        if not isinstance(overwrite, bool):  # the string "False" would count as consent
            raise TypeError(f"overwrite must be True or False, not {overwrite!r}.")
        self.token = token or get_token()
        if not self.token:
            raise PermissionError(f"Pushing needs a Hugging Face token, and there is none. {_SIGN_IN}.")
        self._api = HfApi(token=self.token)
        self._repo_id, self._private, self._overwrite = repo_id, private, overwrite
        self._check(self._look_up())

    def send(self, files: dict[str, bytes], message: str) -> str:
        """Commit the files, and return the repository's address."""
        existing = self._look_up()  # again, since the evaluation may have taken long
        # An old replay or old statistics must not pass for this model's
        stale = self._check(existing) - files.keys()
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        deletions = [CommitOperationDelete(name, False) for name in sorted(stale)]
        try:
            with _explained(self._repo_id, "push to"):
                if existing is None:
                    self._api.create_repo(self._repo_id, private=self._private)
                self._api.preupload_lfs_files(self._repo_id, additions)
                # A commit would skip these in silence, and the client has no public way to ask for them
                if ignored := [each.path_in_repo for each in additions if each._should_ignore]:
                    raise FileExistsError(
                        f"The .gitignore of {self._repo_id} excludes {', '.join(ignored)}, so nothing was pushed. "
                        "Remove the lines that match them, or choose another repository."
                    )
                self._api.create_commit(self._repo_id, [*additions, *deletions], commit_message=message)
        except BaseException as error:
            # A conflict says that someone else has just made it
            if existing is None and _status(error) != 409:
                self._remove_if_empty()
            raise
        return f"{self._api.endpoint}/{self._repo_id}"

    def _look_up(self) -> ModelInfo | None:
        with _explained(self._repo_id, "push to"):
            try:
                return self._api.model_info(self._repo_id)
            except errors.RepositoryNotFoundError as error:
                if isinstance(error, errors.GatedRepoError):
                    raise
                return None

    def _check(self, info: ModelInfo | None) -> set[str]:
        """Refuse a repository that this push must not go to, and return the files of an earlier push."""
        if info is None:
            return set()
        if self._private and not info.private:
            raise ValueError(
                f"{self._repo_id} exists and is public, so private=True cannot be honoured and nothing was pushed. "
                "Make it private in its settings, or choose another name."
            )
        names, listed = _names(info), {}
        if DESCRIPTION in names:
            listed = listed_files(Downloads(self._repo_id, info.sha, self.token).read(DESCRIPTION))
        others = sorted(name for name in names if not _BOILERPLATE.fullmatch(name))
        if others and not listed and not self._overwrite:
            raise FileExistsError(
                f"{self._repo_id} holds files that push_to_hub did not write ({', '.join(others[:5])}"
                f"{', ...' * (len(others) > 5)}), so nothing was pushed. Choose another name, or pass overwrite=True "
                "(--overwrite) to replace those that have the names of this agent's files."
            )
        return names & listed.keys()

    def _remove_if_empty(self) -> None:
        # If the commit arrived and only its answer was lost, the repository is whole
        try:
            info = self._look_up()
            if info is not None and _names(info) <= {".gitattributes"}:
                self._api.delete_repo(self._repo_id)
        except (errors.HTTPError, OSError):
            warnings.warn(
                f"The failed push may have left {self._repo_id} empty, and the Hub did not let it be removed. "
                "Push again to fill it, or delete it in its settings.",
                stacklevel=4,
            )


def _names(info: ModelInfo) -> set[str]:
    return {file.rfilename for file in info.siblings or ()}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those that it was raised from. The client wraps a failed transfer in a ``RuntimeError``."""
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    responses = (getattr(each, "response", None) for each in _causes(error))
    return next((response.status_code for response in responses if response is not None), None)


@contextmanager
def _explained(repo_id: str, action: str) -> Iterator[None]:
    """Turn the client's errors into built-in ones that name cause and fix."""
    failed = f"Could not {action} {repo_id}"
    try:
        yield
    except errors.GatedRepoError as error:
        raise PermissionError(f"{failed}: it is gated. Ask for access on its page. {_SIGN_IN}.") from error
    except errors.RepositoryNotFoundError as error:
        raise FileNotFoundError(
            f"{failed}: there is no such repository or folder. Check the name. If it is private: {_SIGN_IN}."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise FileNotFoundError(f"{failed}: it has no such revision. Give a branch, tag or commit of it.") from error
    except errors.RemoteEntryNotFoundError as error:
        raise FileNotFoundError(f"{failed}: a file is missing. Only what push_to_hub uploaded will do.") from error
    except (errors.HTTPError, errors.LocalEntryNotFoundError, ConnectionError, RuntimeError, ValueError) as error:
        kind, cause = _diagnose(error)
        raise kind(f"{failed}: {cause}") from error


def _diagnose(error: Exception) -> tuple[type[OSError], str]:
    """The error to raise for a failed request or transfer, and its cause and fix."""
    status = _status(error)
    said = next(filter(None, (getattr(each, "server_message", None) for each in _causes(error))), "no reason given")
    reason = " ".join(said.split())[:300]
    if status == 401:
        return PermissionError, f"the Hub refused the token (401). {_SIGN_IN}, with a valid one."
    if status == 403:
        return PermissionError, (
            f"the Hub answered 403 ({reason}), so the token lacks permission. Check the owner's name and "
            "storage quota; pushing needs a write token."
        )
    if status is not None:
        fix = "Try again later" if status >= 500 or status in (408, 409, 429) else "Change what it objects to"
        return ConnectionError, f"the Hub answered {status} ({reason}). {fix}."
    if isinstance(error, json.JSONDecodeError):
        return ConnectionError, "the answer was not the Hub's, but perhaps a gateway's error page. Try again later."
    if any(isinstance(each, errors.HTTPError | OSError) for each in _causes(error)):
        return (
            ConnectionError,
            "the connection failed or was dropped. Check the network and HF_HUB_OFFLINE, and try again.",
        )
    return ConnectionError, f"the transfer failed ({' '.join(str(error).split()):.300}). Try again later."
