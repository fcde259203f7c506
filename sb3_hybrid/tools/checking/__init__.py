"""Finding what will hurt in an env, before training on it."""

from sb3_hybrid.tools.checking.checker import check_env
from sb3_hybrid.tools.checking.findings import Finding

__all__ = ["Finding", "check_env"]
