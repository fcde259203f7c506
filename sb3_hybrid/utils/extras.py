"""Optional dependencies."""

import importlib
from importlib.util import find_spec
from types import ModuleType

# The modules that each extra of setup.cfg brings
_MODULES = {
    "progress": ("tqdm", "rich"),
    "plot": ("matplotlib",),
    "tensorboard": ("tensorboard",),
    "trace": ("matplotlib", "pandas"),
    "hub": ("matplotlib", "imageio_ffmpeg", "PIL", "safetensors"),
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "zoo": (
        *("tqdm", "rich", "tensorboard", "matplotlib", "pandas"),
        *("rl_zoo3", "moviepy", "pygame", "requests", "seaborn"),
    ),
}
_MODULES["benchmark"] = (*_MODULES["zoo"], "distributed")
# Where pip knows a module by another name
_PACKAGES = {"PIL": "pillow", "imageio_ffmpeg": "imageio-ffmpeg", "pygame": "pygame-ce"}


def require(module: str, extra: str) -> ModuleType:
    """
    Import an optional dependency, or say how to install it.

    :param module: The module to import.
    :param extra: The extra of ``sb3-hybrid`` that brings it. The message names all that it lacks, so that one
        command is enough.
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        absent = (error.name or module).partition(".")[0]
        missing = [name for name in _MODULES.get(extra, ()) if name == absent or find_spec(name) is None]
        packages = " ".join(_PACKAGES.get(name, name) for name in missing or [absent])
        raise ModuleNotFoundError(
            f"{absent} is not installed. Install it with: pip install {packages}", name=error.name
        ) from error
