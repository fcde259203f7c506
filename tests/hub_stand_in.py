"""
A stand-in for the Hugging Face Hub on loopback, which the real client talks to.

    with stand_in_hub(tmp_path) as hub:
        push_to_hub(model, "someone/agent", eval_env=env)
        assert "README.md" in hub.repos["someone/agent"].files

Inside the block, this process and its children know no other Hub, token or cache.
"""

import base64
import fnmatch
import hashlib
import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

TOKEN = "hf_stand_in_token"
REPO = r"(?P<repo_id>[^/]+/[^/]+)"


@dataclass
class Repo:
    private: bool = False
    # The files at each commit, oldest first. The Hub makes the first commit itself.
    commits: dict[str, dict[str, bytes]] = field(default_factory=lambda: {"0" * 40: {".gitattributes": b""}})

    @property
    def head(self):
        return list(self.commits)[-1]

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files):
        sha = hashlib.sha1(repr((self.head, files)).encode()).hexdigest()
        self.commits[sha] = files
        return sha


class Refusal(Exception):
    def __init__(self, status, code="", message="Refused"):
        self.reply = status, {"error": message}, {"X-Error-Code": code, "X-Error-Message": message}


class StandInHub(ThreadingHTTPServer):
    """
    ``repos`` holds what was uploaded, and ``requests`` each ``(method, path)``.

    ``faults`` maps a part of a path, such as ``"/commit/"``, to what happens instead of the usual answer:
    an HTTP status, ``"gateway"`` (a 502 as an HTML page), ``"drop"`` (hang up), or ``"drop reply"`` (do the work,
    then hang up). Files that end in one of ``lfs_suffixes`` go through LFS, which refuses them with any ``lfs_error``.
    New repositories of the owners in ``private_by_default`` are private unless the request says otherwise.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos: dict[str, Repo] = {}
        self.requests: list[tuple[str, str]] = []
        self.faults: dict[str, int | str] = {}
        self.lfs_suffixes: tuple[str, ...] = (".safetensors", ".zip", ".mp4")
        self.lfs_error: str | None = None
        self.lfs_objects: dict[str, bytes] = {}
        self.private_by_default: set[str] = set()


class Handler(BaseHTTPRequestHandler):
    ROUTES = (
        ("POST", "/api/repos/create", "create"),
        ("DELETE", "/api/repos/delete", "delete"),
        ("POST", "/api/validate-yaml", "validate"),
        ("POST", f"/api/models/{REPO}/preupload/.+", "preupload"),
        ("POST", f"/api/models/{REPO}/commit/.+", "commit"),
        ("POST", rf"/{REPO}\.git/info/lfs/objects/batch", "lfs_batch"),
        ("PUT", "/storage/(?P<oid>.+)", "store"),
        ("GET", f"/api/models/{REPO}(/revision/(?P<revision>.+))?", "info"),
        ("GET", f"/api/models/{REPO}/tree/(?P<revision>[^/]+)", "tree"),
        ("GET HEAD", f"/{REPO}/resolve/(?P<revision>[^/]+)/(?P<name>.+)", "download"),
    )

    def answer(self):
        path = unquote(urlsplit(self.path).path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, path))
        fault = next((fault for part, fault in self.server.faults.items() if part in path), None)
        if fault == "drop":
            return
        try:
            if isinstance(fault, int):
                raise Refusal(fault)
            page = 502, b"<html><body>Bad Gateway</body></html>", {"Content-Type": "text/html"}
            status, content, headers = page if fault == "gateway" else self.route(path)
        except Refusal as refusal:
            status, content, headers = refusal.reply
        if fault == "drop reply":
            return
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *args):
        pass

    def route(self, path):
        self.signed_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if not self.signed_in and ("Authorization" in self.headers or self.command in ("POST", "DELETE")):
            raise Refusal(401, message="Invalid credentials in Authorization header")
        for methods, pattern, name in self.ROUTES:
            if self.command in methods and (match := re.fullmatch(pattern, path)):
                return getattr(self, name)(**match.groupdict())
        raise Refusal(404)

    def find(self, repo_id, revision=None):
        repo = self.server.repos.get(repo_id)
        if repo is None or (repo.private and not self.signed_in):
            raise Refusal(404 if self.signed_in else 401, "RepoNotFound")
        sha = repo.head if revision in (None, "main") else revision
        if sha not in repo.commits:
            raise Refusal(404, "RevisionNotFound")
        return repo, sha

    def create(self):
        asked = json.loads(self.body)
        repo_id = f"{asked['organization']}/{asked['name']}"
        status = 409 if repo_id in self.server.repos else 200
        private = asked["visibility"] == "private" if asked.get("visibility") else asked.get("private")
        by_default = asked["organization"] in self.server.private_by_default
        self.server.repos.setdefault(repo_id, Repo(by_default if private is None else private))
        return status, {"url": f"{self.server.url}/{repo_id}"}, {}

    def delete(self):
        repo_id = "{organization}/{name}".format(**json.loads(self.body))
        self.find(repo_id)
        del self.server.repos[repo_id]
        return 200, {}, {}

    def validate(self):
        return 200, {}, {}

    def preupload(self, repo_id):
        repo, asked = self.find(repo_id)[0], json.loads(self.body)
        names = [file["path"] for file in asked["files"]]
        patterns = asked.get("gitIgnore", repo.files.get(".gitignore", b"").decode()).split()
        ignored = {name for pattern in patterns for name in fnmatch.filter(names, pattern)}
        modes = {name: "lfs" if name.endswith(self.server.lfs_suffixes) else "regular" for name in names}
        files = [{"path": name, "uploadMode": modes[name], "shouldIgnore": name in ignored} for name in names]
        return 200, {"files": files}, {}

    def lfs_batch(self, repo_id):
        objects = json.loads(self.body)["objects"]
        for each in objects:
            if self.server.lfs_error is None:
                each["actions"] = {"upload": {"href": f"{self.server.url}/storage/{each['oid']}"}}
            else:
                each["error"] = {"code": 422, "message": self.server.lfs_error}
        return 200, {"transfer": "basic", "objects": objects}, {}

    def store(self, oid):
        self.server.lfs_objects[oid] = self.body
        return 200, {}, {}

    def commit(self, repo_id):
        repo, _ = self.find(repo_id)
        files = dict(repo.files)
        for line in map(json.loads, self.body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "lfsFile":
                files[line["value"]["path"]] = self.server.lfs_objects[line["value"]["oid"]]
            elif line["key"] == "deletedFile" and files.pop(line["value"]["path"], None) is None:
                raise Refusal(404, "EntryNotFound")
        sha = repo.commit(files)
        return 200, {"commitUrl": f"{self.server.url}/{repo_id}/commit/{sha}", "commitOid": sha}, {}

    def info(self, repo_id, revision):
        repo, sha = self.find(repo_id, revision)
        siblings = [{"rfilename": name} for name in repo.commits[sha]]
        return 200, {"id": repo_id, "sha": sha, "private": repo.private, "siblings": siblings}, {}

    def tree(self, repo_id, revision):
        repo, sha = self.find(repo_id, revision)
        entries = [
            {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            for name, content in repo.commits[sha].items()
        ]
        return 200, entries, {}

    def download(self, repo_id, revision, name):
        repo, sha = self.find(repo_id, revision)
        if name not in repo.commits[sha]:
            raise Refusal(404, "EntryNotFound")
        content = repo.commits[sha][name]
        return 200, content, {"ETag": f'"{hashlib.sha1(content).hexdigest()}"', "X-Repo-Commit": sha}


@contextmanager
def stand_in_hub(home: Path, token: str | None = TOKEN) -> Iterator[StandInHub]:
    """
    Serve an empty Hub, and point the client at it.

    :param home: A temporary folder, for the client's cache.
    :param token: What the client signs in with. The stand-in accepts only ``TOKEN``.
    """
    home = home / "huggingface"
    with StandInHub() as hub, pytest.MonkeyPatch.context() as patch:
        for name in ("HUGGINGFACE_CO_STAGING", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN", "HF_OIDC_RESOURCE"):
            patch.delenv(name, raising=False)
        if token is not None:
            patch.setenv("HF_TOKEN", token)
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("HF_ENDPOINT", hub.url)
        # A child process reads the variables. This one has read them already, into the client's constants.
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
        patch.setattr(constants, "HF_STORED_TOKENS_PATH", str(home / "stored_tokens"))
        patch.setattr(constants, "AGENT_HARNESSES_PATH", str(home / "harnesses.json"), raising=False)
        for name, path in {"HF_HOME": home, "HF_HUB_CACHE": home / "hub", "HF_TOKEN_PATH": home / "token"}.items():
            patch.setenv(name, str(path))
            patch.setattr(constants, name, str(path))
        for name, on in {"HF_HUB_DISABLE_XET": True, "HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_OFFLINE": False}.items():
            patch.setenv(name, str(int(on)))
            patch.setattr(constants, name, on)

        thread = threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield hub
        finally:
            hub.shutdown()
            thread.join()
