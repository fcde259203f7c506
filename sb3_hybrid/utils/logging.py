"""Writing to SB3's logger under names that users chose."""

import re

from stable_baselines3.common.logger import Logger

# SB3 shortens longer keys on the screen, and raises if two then look alike
MAX_PRINTED_KEY = 33


def log_name(name: str) -> str:
    """A name that can be part of a key. SB3 writes keys into its CSV without quoting them."""
    return re.sub(r'[,"\r\n]', "_", name)


def record(logger: Logger, key: str, value: float, printed: bool = True) -> None:
    """Record a value under a key that may be too long to print."""
    fits = len(key.partition("/")[2]) <= MAX_PRINTED_KEY
    logger.record(key, value, exclude=None if printed and fits else ("stdout", "log"))
