"""A repository in a folder, which may hold other files."""

import os
from pathlib import Path

from sb3_hybrid.agent.description import DESCRIPTION, checksum, listed_files
from sb3_hybrid.files.writing import write_together


def read_file(folder: Path, name: str) -> bytes:
    if not (folder / name).is_file():
        raise FileNotFoundError(f"There is no {name} in {folder}. Pass a folder that save_for_hub wrote.")
    return (folder / name).read_bytes()


def write_folder(folder: Path, files: dict[str, bytes]) -> None:
    """Write the files. Only what an earlier save wrote, and nobody changed since, is replaced or removed."""
    earlier = _untouched_files(folder)
    in_the_way = [name for name in files if name not in earlier and os.path.lexists(folder / name)]
    in_the_way = [name for name in in_the_way if not _holds(folder / name, checksum(files[name]))]
    if in_the_way:
        raise FileExistsError(
            f"Saving would overwrite {', '.join(in_the_way)} in {folder}, which save_for_hub did not write, or which "
            "changed since. Nothing was written: move what is in the way, or choose another folder."
        )
    # The description goes last, as it vouches for the others
    write_together({folder / name: files[name] for name in sorted(files, key=lambda name: name == DESCRIPTION)})
    for name in earlier - files.keys():
        (folder / name).unlink()


def _untouched_files(folder: Path) -> set[str]:
    listed = listed_files((folder / DESCRIPTION).read_bytes()) if (folder / DESCRIPTION).is_file() else {}
    inside = {name for name in listed if (folder / name).parent.resolve().is_relative_to(folder.resolve())}
    return {DESCRIPTION, *(name for name in inside if _holds(folder / name, listed[name]))} if listed else set()


def _holds(path: Path, digest: str) -> bool:
    return path.is_file() and checksum(path.read_bytes()) == digest
