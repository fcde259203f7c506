"""Rules shared by the files of a run: damage is reported, and neither a new run nor a busy file loses anything."""

import itertools
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sb3_hybrid.files.formats import NewerFormatError
from sb3_hybrid.files.writing import FileInUseError


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """
    Turn whatever goes wrong in parsing a file into one error that names it.

    :param path: The file.
    :param what: What it should be, such as "an evaluation history".
    """
    try:
        yield
    except NewerFormatError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is damaged, or is not {what}. It was left as it is: restore it, move it away, or use another path."
        ) from error


@contextmanager
def unless_in_use(meanwhile: str = "It is written again at the next save.") -> Iterator[None]:
    """Turn a file that another program holds open into a warning, so that training goes on."""
    try:
        yield
    except FileInUseError as error:
        warnings.warn(f"{error.strerror} Training goes on. {meanwhile}", stacklevel=3)


def set_aside(paths: Iterable[Path], advice: str | None = None) -> None:
    """Move those of ``paths`` that exist into a ``previous_run_<n>`` folder beside them, and warn of it."""
    advice = advice or "To continue a run instead, load its model and call learn(..., reset_num_timesteps=False)."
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
            + advice,
            stacklevel=2,
        )
