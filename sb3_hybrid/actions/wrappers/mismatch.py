"""Saying how an env differs from the one that a model was trained on."""

from gymnasium import spaces


def describe_mismatch(expected: spaces.Space, found: spaces.Space, otherwise: str, has_entities: bool = False) -> str:
    """
    :param expected: The model's observation space.
    :param otherwise: The advice, unless the two differ only in size.
    """
    if not differs_in_size(expected, found):
        advice = otherwise
    elif has_entities:
        advice = (
            "The env is of another size, and does not declare its entities. Declare them as in training, with its "
            "own counts: as an attribute, or in HybridActionWrapper(env, entities=...)."
        )
    else:
        advice = (
            "The env is of another size. Use one of the size that the model was trained on, or declare entities and "
            "train again: such a model runs at any size."
        )
    return f"The model expects observations in {expected}, but the env gives {found}. {advice}"


def differs_in_size(expected: spaces.Space, found: spaces.Space) -> bool:
    """Whether two spaces have the same parts, with as many axes, and some of another length."""
    if isinstance(expected, spaces.Dict) and isinstance(found, spaces.Dict) and expected.keys() == found.keys():
        return any(differs_in_size(expected[key], found[key]) for key in expected)
    if isinstance(expected, spaces.Tuple) and isinstance(found, spaces.Tuple) and len(expected) == len(found):
        return any(map(differs_in_size, expected, found))
    if type(expected) is not type(found) or expected.shape is None or found.shape is None:
        return False
    return len(expected.shape) == len(found.shape) < 3 and expected.shape != found.shape
