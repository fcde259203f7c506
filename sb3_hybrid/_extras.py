"""Optional dependencies."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """
    Import an optional dependency, or say how to install it.

    :param module: The module to import.
    :param extra: The extra of ``sb3-hybrid`` that brings it.
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{error.name or module} is not installed. Install it with: pip install "sb3-hybrid[{extra}]" '
            f'(in a clone: pip install ".[{extra}]")',
            name=error.name,
        ) from error
