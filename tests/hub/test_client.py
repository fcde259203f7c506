"""The real client, against the stand-in."""

import json
import re

import huggingface_hub
import pytest
from stable_baselines3 import PPO

from sb3_hybrid import load_from_hub, push_to_hub
from sb3_hybrid.hub import privacy
from tests.agent.cases import OBSERVATION, Toy, assert_same_action, make_model, wrapped
from tests.hub_stand_in import TOKEN, Repo

REPO = "someone/agent"


def push(model, repo_id=REPO, **options):
    return push_to_hub(model, repo_id, **{"eval_env": Toy(), "n_eval_episodes": 2, **options})


def act(agent):
    return agent.predict(OBSERVATION, deterministic=True)[0]


def test_round_trip_in_one_commit(model, hub):
    assert push(model, extra_files={"notes/a.txt": b"hello"}) == f"{hub.url}/{REPO}"
    repo = hub.repos[REPO]
    assert len(repo.commits) == 2 and not repo.private
    assert set(repo.files) == {
        *(".gitattributes", "README.md", "agent.json", "model.safetensors", "model.zip", "results.json", "notes/a.txt")
    }
    assert f"load_from_hub('{REPO}')".encode() in repo.files["README.md"]
    assert_same_action(act(load_from_hub(REPO)), act(model))
    assert not any("model.zip" in path for _, path in hub.requests)


def test_second_push_drops_only_our_stale_files_and_keeps_history(model, hub):
    push(make_model(PPO, wrapped(Toy, normalize=True)))
    repo = hub.repos[REPO]
    first, first_action = repo.head, act(load_from_hub(REPO))
    repo.commit({**repo.files, "LICENSE": b"mine"})
    push(model)
    assert "vecnormalize.pkl" in repo.commits[first] and "vecnormalize.pkl" not in repo.files
    assert repo.files["LICENSE"] == b"mine"
    assert_same_action(act(load_from_hub(REPO)), act(model))
    assert_same_action(act(load_from_hub(REPO, revision=first)), first_action)


def test_private(model, hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    push(model, private=True, token=TOKEN)
    assert hub.repos[REPO].private
    with pytest.raises(FileNotFoundError, match="If it is private"):
        load_from_hub(REPO)
    assert_same_action(act(load_from_hub(REPO, token=TOKEN)), act(model))


def test_the_token_of_a_push_is_in_none_of_its_files(model, hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setattr(privacy, "_TOKEN", re.compile(rb"(?!)"))  # as for a token of another form
    for options in {"description": f"Mine is {TOKEN}"}, {"extra_files": {"notes/a.txt": TOKEN.encode()}}:
        with pytest.raises(ValueError, match="holds a Hugging Face token"):
            push(model, token=TOKEN, **options)
    assert hub.repos == {}


def test_private_push_never_lands_in_a_public_repository(model, hub):
    hub.repos[REPO] = Repo()
    with pytest.raises(ValueError, match="exists and is public"):
        push(model, private=True)
    assert len(hub.repos[REPO].commits) == 1


def test_a_gitignore_that_names_a_file_stops_the_push(model, hub):
    repo = hub.repos[REPO] = Repo()
    head = repo.commit({".gitignore": b"*.safetensors\nresults.json\n"})
    with pytest.raises(FileExistsError, match=r"excludes model.safetensors, results.json, so nothing"):
        push(model)
    with pytest.raises(FileExistsError, match=r"excludes model.zip"):
        push(model, "someone/new", extra_files={".gitignore": b"*.zip"})
    assert repo.head == head and list(hub.repos) == [REPO]
    repo.commit({".gitignore": b"*.log"})
    push(model)
    assert "model.safetensors" in repo.files


def test_missing_token(model, hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(PermissionError, match="hf auth login"):
        push(model)
    assert hub.requests == []


def test_refused_token_fails_before_any_episode(model, hub):
    env = Toy()
    with pytest.raises(PermissionError, match=r"refused the token \(401\)") as caught:
        push(model, token="hf_expired", eval_env=env)
    assert "hf_expired" not in str(caught.value)
    assert env.n_episodes == 0 and hub.repos == {}


@pytest.mark.parametrize("repo_id", ["agent", "a/b/c", "some one/agent", "", None])
def test_bad_repository_id(model, repo_id):
    with pytest.raises(ValueError, match="your-name/your-model"):
        push(model, repo_id)


def test_failed_build_creates_nothing(model, hub):
    with pytest.raises(ValueError, match="n_episodes"):
        push(model, n_eval_episodes=0)
    assert hub.repos == {}


@pytest.mark.parametrize("existed", [False, True])
@pytest.mark.parametrize(
    ("route", "fault", "error", "message"),
    [
        ("/commit/", "drop", ConnectionError, "dropped"),
        ("/preupload/", "drop", ConnectionError, "dropped"),
        ("/commit/", 500, ConnectionError, "answered 500"),
        ("/commit/", 403, PermissionError, "write token"),
        ("/commit/", 400, ConnectionError, r"answered 400 \(Refused\)\. Change"),
        ("/commit/", "gateway", ConnectionError, r"answered 502 \(no reason given\)"),
        ("/validate-yaml", "gateway", ConnectionError, "gateway's error page"),
        ("/validate-yaml", 400, ConnectionError, "answered 400"),
        ("/lfs/", 403, PermissionError, "write token"),
        ("/storage/", 500, ConnectionError, "answered 500"),
        ("/storage/", "drop", ConnectionError, "dropped"),
    ],
)
def test_failed_upload_leaves_the_hub_as_it_was(model, hub, existed, route, fault, error, message):
    before = {REPO: Repo()} if existed else {}
    hub.repos.update({name: Repo() for name in before})
    hub.faults[route] = fault
    with pytest.raises(error, match=message):
        push(model)
    assert hub.repos == before


def test_failed_cleanup_is_reported(model, hub):
    hub.faults.update({"/commit/": "drop", "/delete": "drop"})
    with pytest.warns(UserWarning, match="may have left someone/agent empty"), pytest.raises(ConnectionError):
        push(model)


@pytest.mark.parametrize("route", ["/create", "/commit/"])
def test_lost_answer_leaves_nothing_or_everything(model, hub, route):
    hub.faults[route] = "drop reply"
    with pytest.raises(ConnectionError):
        push(model)
    if route == "/create":
        assert hub.repos == {}
    else:
        assert_same_action(act(load_from_hub(REPO)), act(model))


def test_download_errors(model, hub):
    with pytest.raises(FileNotFoundError, match="no such repository"):
        load_from_hub(REPO)
    hub.repos[REPO] = Repo()
    with pytest.raises(FileNotFoundError, match=r"agent\.json .* is missing"):
        load_from_hub(REPO)
    push(model)
    with pytest.raises(FileNotFoundError, match="no such revision"):
        load_from_hub(REPO, revision="v2")
    with pytest.raises(PermissionError, match="401"):
        load_from_hub(REPO, token="hf_expired")
    hub.faults["safetensors"] = "drop"
    with pytest.raises(ConnectionError, match=r"model\.safetensors .* dropped"):
        load_from_hub(REPO)


def test_damage_on_the_hub_and_a_newer_format(model, hub):
    push(model)
    repo = hub.repos[REPO]
    repo.commit({**repo.files, "model.safetensors": repo.files["model.safetensors"][:-1] + b"?"})
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged"):
        load_from_hub(REPO)
    newer = json.loads(repo.files["agent.json"]) | {"format_version": 99}
    repo.commit({**repo.files, "agent.json": json.dumps(newer).encode()})
    with pytest.raises(ValueError, match=r"newer format.*Upgrade"):
        load_from_hub(REPO)


def test_the_cache_heals_and_serves_without_a_connection(model, hub, tmp_path):
    push(model)
    load_from_hub(REPO)
    next(tmp_path.rglob("snapshots/*/model.safetensors")).write_bytes(b"damaged")
    assert_same_action(act(load_from_hub(REPO)), act(model))
    if not huggingface_hub.__version__.startswith("1."):  # which does not take a dropped connection for none
        hub.faults["/"] = "drop"
        assert_same_action(act(load_from_hub(REPO)), act(model))


@pytest.mark.parametrize(("options", "private"), [({}, True), ({"private": False}, False)])
def test_an_organisations_default_holds_unless_the_push_says_otherwise(model, hub, options, private):
    hub.private_by_default.add("someone")
    push(model, **options)
    assert hub.repos[REPO].private == private


@pytest.mark.parametrize(
    "theirs",
    [
        {"README.md": b"A classifier", "model.safetensors": b"weights", "config.json": b"{}"},
        {"pytorch_model.bin": b"weights"},
        {"agent.json": b'{"name": "a chat agent"}'},
    ],
)
def test_an_unrelated_repository_needs_overwrite(model, hub, theirs):
    repo, env = hub.repos.setdefault(REPO, Repo()), Toy()
    repo.commit(theirs)
    with pytest.raises(FileExistsError, match=f"{min(theirs)}.*overwrite=True"):
        push(model, eval_env=env)
    with pytest.raises(TypeError, match="True or False"):
        push(model, overwrite="False")
    assert repo.files == theirs and env.n_episodes == 0
    push(model, overwrite=True)
    assert theirs.keys() <= repo.files.keys()
    assert_same_action(act(load_from_hub(REPO)), act(model))


def test_a_repository_with_only_a_licence_counts_as_empty(model, hub):
    hub.repos.setdefault(REPO, Repo()).commit({".gitattributes": b"", "LICENSE": b"MIT"})
    push(model)
    assert hub.repos[REPO].files["LICENSE"] == b"MIT" and "agent.json" in hub.repos[REPO].files


def test_a_refusal_by_lfs_is_passed_on(model, hub):
    hub.lfs_error = "Storage limit reached"
    with pytest.raises(ConnectionError, match=f"Could not push to {REPO}.*Storage limit reached"):
        push(model)
    assert hub.repos == {}
