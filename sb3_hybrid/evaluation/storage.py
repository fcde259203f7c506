"""Rules shared by the files of a run: they carry a version, and a new run never overwrites them."""

import itertools
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class _UnknownVersion(Exception):
    """Passes through ``reading``, which would take a ValueError for damage."""


def check_version(found: object, known: int) -> None:
    """Inside :func:`reading`, refuse a file in a format that this release does not know."""
    if found != known:
        raise _UnknownVersion(f"has format version {found}, and this release reads version {known}")


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """
    Turn whatever goes wrong in parsing a file into one error that names it.

    :param path: The file.
    :param what: What it should be, such as "an evaluation history".
    """
    try:
        yield
    except _UnknownVersion as error:
        raise ValueError(f"{path} {error}. Upgrade with: pip install -U sb3-hybrid") from None
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is damaged, or is not {what}. It was left as it is: restore it, move it away, or use another path."
        ) from error


def set_aside(paths: Iterable[Path]) -> None:
    """Move those of ``paths`` that exist into a ``previous_run_<n>`` folder beside them, and warn of it."""
    existing = sorted(path for path in paths if path.exists())
    for folder in sorted({path.parent for path in existing}):
        names = [path.name for path in existing if path.parent == folder]
        candidates = (folder / f"previous_run_{number}" for number in itertools.count(1))
        target = next(each for each in candidates if not any((each / name).exists() for name in names))
        target.mkdir(exist_ok=True)
        for name in names:
            (folder / name).rename(target / name)
        warnings.warn(
            f"Moved an earlier run's files ({', '.join(names[:4])}{', ...' if len(names) > 4 else ''}) to {target}. "
            "To continue a run instead, load its model and call learn(..., reset_num_timesteps=False).",
            stacklevel=2,
        )
