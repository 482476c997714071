"""Renders a directed graph with a Sugiyama layered layout, with all edges pointing down.

PyGraphviz would add 110 MB to every installation for this one figure, and igraph is under the GPL.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from textwrap import wrap

import numpy as np
from markupsafe import Markup
from scipy.optimize import isotonic_regression

from monitoring.documents.html import get_jinja_environment
from monitoring.study.networks import Edge

BOX_WIDTH, BOX_HEIGHT, EDGE_LANE_WIDTH, LAYER_HEIGHT, GAP = 116, 44, 3, 84, 8
SWEEP_COUNT = 12

# A variable, or a dummy node where a long edge crosses a layer.
LayoutNode = str | tuple[str, str, int]


def render_graph(
    edges: Sequence[Edge], labels: Mapping[str, str], outcome: str, description: str
) -> Markup:
    depth = _assign_layers(edges)
    routes: list[list[LayoutNode]] = [
        [
            parent,
            *((parent, child, layer) for layer in range(depth[parent] + 1, depth[child])),
            child,
        ]
        for parent, child in edges
    ]
    layer_by_node = {
        node: depth[node] if isinstance(node, str) else node[2]
        for route in routes
        for node in route
    }
    x = _compute_x_positions(routes, layer_by_node)
    y = {node: layer * LAYER_HEIGHT + BOX_HEIGHT / 2 + GAP for node, layer in layer_by_node.items()}

    def build_svg_path(route: list[LayoutNode]) -> str:
        # Spread arrowheads along the top of a box, each offset towards its source.
        arrowhead_offset = (
            np.tanh((x[route[-2]] - x[route[-1]]) / (3 * BOX_WIDTH)) * BOX_WIDTH * 0.45
        )
        path_commands = [f"M{x[route[0]]:.0f} {y[route[0]] + BOX_HEIGHT / 2:.0f}"]
        for source, target in pairwise(route):
            is_last_segment = target == route[-1]
            end_x = x[target] + arrowhead_offset * is_last_segment
            end_y = y[target] - BOX_HEIGHT / 2 - 7 * is_last_segment
            middle_y = (y[source] + y[target]) / 2
            control_points = (
                f"{x[source]:.0f} {middle_y:.0f} {end_x:.0f} {middle_y - 7 * is_last_segment:.0f}"
            )
            path_commands.append(f"C{control_points} {end_x:.0f} {end_y:.0f}")
            path_commands.append("v6" if is_last_segment else f"v{BOX_HEIGHT}")
        return "".join(path_commands)

    parents = {parent for parent, child in edges if child == outcome}
    boxes = [
        {
            "x": round(x[name]),
            "y": y[name],
            "lines": wrap(labels[name], 18, max_lines=3, placeholder="…"),
            "role": "outcome" if name == outcome else "parent" if name in parents else "",
        }
        for name in depth
    ]
    template = get_jinja_environment("monitoring.study").get_template("graph.svg")
    return Markup(
        template.render(
            description=description,
            width=round(max(x.values()) + BOX_WIDTH / 2 + GAP),
            height=max(y.values()) + BOX_HEIGHT / 2 + GAP,
            box=(BOX_WIDTH, BOX_HEIGHT),
            boxes=boxes,
            arrows=[(build_svg_path(route), outcome in route) for route in routes],
        )
    )


def _assign_layers(edges: Sequence[Edge]) -> dict[str, int]:
    parents, children = defaultdict(list), defaultdict(list)
    for source, target in edges:
        parents[target].append(source)
        children[source].append(target)
    order = list(TopologicalSorter(parents).static_order())
    depth: dict[str, int] = {}
    for name in order:
        depth[name] = max((depth[parent] + 1 for parent in parents[name]), default=0)
    # To shorten edges, move a node with more children than parents to the lowest valid layer.
    for name in reversed(order):
        if len(children[name]) > len(parents[name]):
            depth[name] = min(depth[child] for child in children[name]) - 1
    return depth


def _compute_x_positions(
    routes: Sequence[Sequence[LayoutNode]], layer_by_node: Mapping[LayoutNode, int]
) -> dict[LayoutNode, float]:
    """Return x coordinates, moving each node towards its neighbours' mean without overlap."""
    neighbours = defaultdict(list)
    for a, b in (pair for route in routes for pair in pairwise(route)):
        neighbours[a].append(b)
        neighbours[b].append(a)
    layers = [
        [node for node in layer_by_node if layer_by_node[node] == layer_index]
        for layer_index in sorted(set(layer_by_node.values()))
    ]
    x = dict.fromkeys(layer_by_node, 0.0)
    for sweep in range(SWEEP_COUNT):
        for layer in layers[:: -1 if sweep % 2 else 1]:
            target_x = {
                node: np.mean([x[neighbour] for neighbour in neighbours[node]]) for node in layer
            }
            layer.sort(key=target_x.__getitem__)
            widths = np.array(
                [GAP + (BOX_WIDTH if isinstance(node, str) else EDGE_LANE_WIDTH) for node in layer]
            )
            packed_x = widths.cumsum() - widths / 2
            slack = isotonic_regression([target_x[node] for node in layer] - packed_x).x
            x.update(zip(layer, packed_x + slack, strict=True))
    left_edge = min(x.values()) - BOX_WIDTH / 2 - GAP
    return {node: position - left_edge for node, position in x.items()}
