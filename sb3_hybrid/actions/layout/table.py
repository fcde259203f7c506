"""A layout as a table for people to read."""

from gymnasium import spaces

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.sums import range_text
from sb3_hybrid.actions.layout.tree import Node

HEADER = ("path", "kind", "range", "active when")
MAX_ROWS = 40


def table_rows(layout: Layout) -> list[tuple[str, ...]]:
    """One row a leaf, or one an element where they differ. The middle of a long table is left out."""
    rows: list[tuple[str, ...]] = []
    for node in layout.tree.nodes.values():
        cells = [_cells(layout, node, i) for i in range(node.size)]
        if len(set(cells)) == 1:
            kind = f"{cells[0][0]} {node.space.shape}" if node.size > 1 else cells[0][0]
            rows.append((node.path or "(action)", kind, *cells[0][1:]))
        else:
            rows += [(node.element_path(i), *row) for i, row in enumerate(cells)]
    if len(rows) > MAX_ROWS:
        rows[MAX_ROWS - 3 : -2] = [("...", f"{len(rows) - MAX_ROWS + 1} more rows", "", "")]
    return rows


def format_table(layout: Layout) -> str:
    rows = [HEADER, *table_rows(layout)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _cells(layout: Layout, node: Node, element: int) -> tuple[str, str, str]:
    index = node.first + element
    if node.kind == "parameter":
        kind, rule = str(node.space.dtype), layout.rules.of_parameter[index]
        extent = f"[{layout.low[index]:g}, {layout.high[index]:g}]"
    else:
        kind = "one of" if isinstance(node.space, spaces.OneOf) else node.kind
        choice, rule = layout.tree.choices[index], layout.rules.of_choice[index]
        extent = f"{choice.start}..{choice.start + choice.n - 1}"
        if leaders := layout.draw_order.declared.get(index):
            extent += ", drawn after " + " and ".join(layout.tree.choices[i].path or "(action)" for i in leaders)
    for total in (layout.totals[at.start] for at in layout.totals_by_path.values()):
        if total.node is node and (total.axis is not None or index in total.numbers):
            extent += f", sums to {range_text(total.least, total.most)}"
            extent += "" if total.axis is None else f" along axis {total.axis}"
    extent += ", all different" * any(node.kind == "choice" and index in each.choices for each in layout.all_different)
    rows = (layout.entities.parameter_rows if node.kind == "parameter" else layout.entities.choice_rows)[index]
    extent += ", for each " * int(rows[0] >= 0) + " and ".join(map(layout.entities.name_of, rows[rows >= 0]))
    if node.kind == "choice" and index in layout.entities.targets:
        extent += f", picks a {layout.entities.name_of(layout.entities.targets[index][1])}"
    conditions = [
        f"{path or '(action)'} = {values[0]}" if len(values) == 1 else f"{path or '(action)'} in {values}"
        for path, values in layout.rules.in_native_terms(rule).items()
    ]
    return kind, extent, " and ".join(conditions) or "always"
