"""The one table of what earlier releases stored under other names. It is used only when loading."""

from collections.abc import Mapping
from typing import Any

#: A model's attributes that the objects which it holds have taken over. Hub repositories use the same paths.
MOVED = {
    "_first_returns": "_diagnosis.first_returns",
    "_following": "_auto",
    "_preset_settings": "_preset.settings",
    "_run": "_preset.run",
    "_steered_ent_coef": "_entropy.weight",
}
#: Attributes that nothing reads any more. They are not unpickled, so their classes need not exist.
RETIRED: tuple[str, ...] = (
    "_horizon",
    "_reward_range",
)


def rename(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Values by their present paths."""
    return {MOVED.get(path, path): value for path, value in stored.items()}


def upgrade(model: Any) -> None:
    """Put the attributes of a model that has just been read where they now belong."""
    attributes = vars(model)
    for name in RETIRED:
        attributes.pop(name, None)
    for old, new in MOVED.items():
        if (value := attributes.pop(old, None)) is not None:
            holder, _, name = new.rpartition(".")
            setattr(attributes[holder] if holder else model, name, value)
