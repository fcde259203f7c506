"""``active_when="by_position"``: the field's conventions for which option owns which parameters."""

import math
import re

from gymnasium import spaces

from sb3_hybrid.actions.layout.tree import Node, Tree

ExplicitRules = dict[str, dict[str, list[int]]]


def positional_rules(tree: Tree) -> ExplicitRules:
    """Spell out ``"by_position"``, or say why it does not fit this space."""
    rules = _search(tree.root)
    if rules or any(isinstance(node.space, spaces.OneOf) for node in tree.nodes.values()):
        return rules
    found = "".join(
        f"{choice.name} has {choice.space.n} options and faces {len(_blocks(tree.root, choice))} blocks. "
        for choice in _discrete_children(tree.root)[:3]
    )
    raise ValueError(
        'active_when="by_position" needs one Discrete(K) beside K spaces, a Tuple of K spaces or a Box with K rows. '
        f'{found}Write the rules out instead, as in active_when={{"1": {{"0": [0, 2]}}}}.'
    )


def looks_positional(tree: Tree) -> bool:
    """Whether ``"by_position"`` would fit, and would give parameters to several options."""
    try:
        rules = _search(tree.root)
    except ValueError:
        return False
    owners = {
        (choice, values[0])
        for path, rule in rules.items()
        for choice, values in rule.items()
        if any(node.is_number for node in tree.find(path, "active_when").node.descendants())
    }
    return len(owners) > 1


def _discrete_children(node: Node) -> list[Node]:
    children = node.children.values() if node.kind == "container" else []
    return [child for child in children if isinstance(child.space, spaces.Discrete)]


def _blocks(parent: Node, choice: Node) -> list[list[str]]:
    """The paths that each option of ``choice`` would own."""
    siblings = [child for child in parent.children.values() if child is not choice]
    if len(siblings) == 1 and choice.space.n > 1:
        (sibling,) = siblings
        if isinstance(sibling.space, spaces.Tuple):
            siblings = list(sibling.children.values())
        elif isinstance(sibling.space, spaces.Box) and sibling.space.shape:
            n_rows, width = sibling.space.shape[0], math.prod(sibling.space.shape[1:])
            return [[sibling.element_path(row * width + i) for i in range(width)] for row in range(n_rows)]
    return [[sibling.path] for sibling in siblings]


def _search(node: Node) -> ExplicitRules:
    """Match the conventions in ``node``, or else in each container below it."""
    n_siblings = len(node.children) - 1
    fitting = [
        choice
        for choice in _discrete_children(node)
        if choice.space.n == (len(_blocks(node, choice)) if n_siblings == 1 else n_siblings)
    ]
    if not fitting:
        return {path: rule for child in node.children.values() for path, rule in _search(child).items()}
    choice = fitting[0]
    if len(fitting) > 1:
        raise ValueError(
            f'active_when="by_position" fits both {choice.name} and {fitting[1].name}. Write the rules out instead.'
        )
    if isinstance(node.space, spaces.Dict):
        declared = [key for key in node.space.spaces if node.children[key] is not choice]
        # Gymnasium has sorted a plain dict's keys already, "p10" before "p2"
        counted = sorted(declared, key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(key)))
        if not declared == counted == sorted(declared, key=str):
            raise ValueError(
                f'active_when="by_position" cannot tell the positions of {declared}: they were declared or numbered in '
                "one order and sort in another. "
                f"Write the rules out instead, as in {{{declared[0]!r}: {{{choice.name}: [0]}}}}."
            )
    options = enumerate(_blocks(node, choice), start=int(choice.space.start))
    return {path: {choice.path: [value]} for value, paths in options for path in paths}
