"""Keeping tokens and local paths out of what is shared."""

import base64
import io
import json
import os
import pickle
import pickletools
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

import numpy as np

from sb3_hybrid.evaluation.records.best_model import SCORE_MEMBER

#: Marks a pickled value in the JSON of an SB3 zip.
PICKLE = ":serialized:"
_TOKEN = re.compile(rb"hf_(oauth_)?[A-Za-z0-9]{30,}")
_PATH_OBJECT = re.compile(rb"(Posix|Windows)Path\x94")
# A shorter name would turn up by chance in weights and images
_SHORTEST = 4


def without_paths(value: Any) -> Any:
    """Return a plain value with each local path in it cut down to its last part."""
    if isinstance(value, PurePath):
        return value.name
    if isinstance(value, str):
        return PureWindowsPath(value).name if _is_local_path(value) else value
    if type(value) is dict:
        return {without_paths(key): without_paths(each) for key, each in value.items()}
    return type(value)(map(without_paths, value)) if type(value) in (list, tuple) else value


def is_sb3_archive(content: bytes) -> bool:
    return zipfile.is_zipfile(io.BytesIO(content)) and {"data", "_stable_baselines3_version"} <= {
        *zipfile.ZipFile(io.BytesIO(content)).namelist()
    }


def clean_archive(content: bytes) -> bytes:
    """Return an SB3 zip without what it says of the machine. Nothing is unpickled, and it can still be trained."""
    cleaned = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(cleaned, "w") as target:
        for name in source.namelist():
            member = _clean_data(source.read(name)) if name == "data" else source.read(name)
            if name not in ("system_info.txt", SCORE_MEMBER):  # a best model's score holds its env's arguments
                target.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED)
    return cleaned.getvalue()


def check_private(files: Mapping[str, bytes], description: str | None, token: str | None) -> None:
    """The last guard: refuse files that still hold a Hub token, or name one of this machine's own folders."""
    folders = [os.fsencode(folder) for folder in _local_folders()]
    # The card's escapes could hide a token in the user's description
    for name, content in [("description", (description or "").encode(errors="replace")), *files.items()]:
        for place, part in _unpacked(name, content):
            if _TOKEN.search(part) or (token and len(token) >= 2 * _SHORTEST and token.encode() in part):
                raise ValueError(f"{place} holds a Hugging Face token, so nothing was shared. Remove it.")
            found = [os.fsdecode(folder) for folder in folders if _mentions(part, folder)]
            if found or _PATH_OBJECT.search(part):
                raise ValueError(
                    f"{place} holds a local path{f' in {found[0]}' if found else ''}, so nothing was shared. Remove it."
                )


def _clean_data(content: bytes) -> bytes:
    data = json.loads(content)
    # Logs would go to a stranger's folder, and episode infos hold whatever the env put there
    data |= dict.fromkeys(data.keys() & {"tensorboard_log", "ep_info_buffer", "ep_success_buffer"})
    for name, value in data.items():
        if isinstance(value, dict) and PICKLE in value:
            # The other entries are only there to be read, and hold the repr of every attribute
            cleaned = _clean_pickle(base64.b64decode(value[PICKLE]))
            data[name] = {":type:": value[":type:"], PICKLE: base64.b64encode(cleaned).decode()}
        else:
            data[name] = without_paths(value)
    return json.dumps(data, indent=4).encode()


def _clean_pickle(content: bytes) -> bytes:
    """A pickled function names its source file. Swap such strings in the stream of opcodes, and keep all else."""
    operations = list(pickletools.genops(content))
    ends = [start for _, _, start in operations[1:]] + [len(content)]
    parts = []
    for (opcode, argument, start), end in zip(operations, ends, strict=True):
        if "BINUNICODE" in opcode.name and (text := without_paths(argument)) != argument:
            encoded = text.encode(errors="surrogatepass")
            parts.append(pickle.BINUNICODE + len(encoded).to_bytes(4, "little") + encoded)
        elif opcode.name != "FRAME":  # frames are optional, and their lengths would now be wrong
            parts.append(content[start:end])
    return b"".join(parts)


def _is_local_path(text: str) -> bool:
    if "\n" in text or not (text.startswith("/") or PureWindowsPath(text).is_absolute()):
        return False
    # A key such as "/camera/left" only looks like one
    parent = os.path.dirname(text)
    return (
        text.endswith(".py")
        or any(PurePath(text).is_relative_to(folder) for folder in _local_folders())
        or (parent != os.path.dirname(parent) and os.path.isdir(parent))
    )


def _local_folders() -> list[str]:
    folders = {os.path.expanduser("~"), os.getcwd(), tempfile.gettempdir(), sys.prefix, str(Path(__file__).parents[2])}
    return sorted(folder for folder in folders if len(folder) >= _SHORTEST and len(Path(folder).parts) > 1)


def _mentions(content: bytes, folder: bytes) -> bool:
    # JSON doubles the backslashes of a Windows path
    for spelling in {folder, folder.replace(b"\\", b"\\\\"), folder.replace(b"\\", b"/")}:
        if spelling not in content:
            continue
        # In text, "/app" in the middle of an address is no path. In a pickle, any byte may come first.
        before, after = (
            (b"", rb"[/\\\x94]") if b"\0" in content or b"\x94" in content else (rb"(?<![\w.])", rb"(?![\w.-])")
        )
        if re.search(before + re.escape(spelling) + after, content):
            return True
    return False


def _unpacked(name: str, content: bytes) -> Iterator[tuple[str, bytes]]:
    """A file, or the members of a zip and the pickles in those, each with its name for messages."""
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        with suppress(ValueError):  # an array of objects is a pickle, which is searched as it is
            if (array := np.load(io.BytesIO(content))).dtype.kind == "U":  # stored as UTF-32
                content = "\n".join(array.flat).encode(errors="replace")
    if not zipfile.is_zipfile(io.BytesIO(content)):
        yield name, content
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        yield name, "\n".join(archive.namelist()).encode()
        for member in archive.namelist():
            if member == "data":
                with suppress(ValueError, AttributeError):
                    for key, value in json.loads(archive.read(member)).items():
                        pickled = isinstance(value, dict) and PICKLE in value
                        text = base64.b64decode(value[PICKLE]) if pickled else json.dumps(value).encode()
                        yield f"The model's {key!r}, in {name},", text
                    continue
            yield from _unpacked(f"{member} in {name}", archive.read(member))
