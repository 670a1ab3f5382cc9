"""NetworkX graphs, and GraphML through them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from topologies import json_format
from topologies.builder import NetworkBuilder, check_size
from topologies.network import Network
from topologies.readers import link_list
from topologies.settings import Settings
from topologies.support import tables
from topologies.support.errors import InputError, located, quoted

if TYPE_CHECKING:
    import networkx


def to_graph(network: Network) -> networkx.DiGraph:
    import networkx

    graph = networkx.DiGraph()
    for node in json_format.to_dict(network)["nodes"]:
        graph.add_node(node.pop("id"), **{"forwards": node["kind"] == "switch"} | node)
    columns = (network.src, network.dst, network.bandwidth, network.latency, network.lanes)
    for src, dst, bandwidth, latency, lanes in zip(*(column.tolist() for column in columns), strict=True):
        graph.add_edge(network.ids[src], network.ids[dst], bandwidth=bandwidth, latency=latency, lanes=lanes)
    return graph


def from_graph(graph: networkx.Graph, settings: Settings) -> Network:
    check_size(nodes=len(graph), links=graph.number_of_edges())
    names = {node: _name(node) for node in graph}
    nodes = {}
    for node, attributes in graph.nodes(data=True):
        if names[node] in nodes:
            raise InputError(f"two nodes have the id {quoted(names[node])}")
        nodes[names[node]] = _fields(graph.graph.get("node_default", {}) | attributes)
    builder = NetworkBuilder()
    link_list.add_nodes(builder, settings, nodes)
    for a, b, attributes in graph.edges(data=True):
        with located(f"the edge from {quoted(a)} to {quoted(b)}"):
            fields = _fields(graph.graph.get("edge_default", {}) | attributes)
            link_list.add_link(builder, settings, names[a], names[b], fields, duplex=not graph.is_directed())
    labels = {label for *_, data in (*graph.nodes(data=True), *graph.edges(data=True)) for label in data}
    if unread := sorted(quoted(label) for label in labels if not link_list.meaning(str(label))[0]):
        more = ", ..." if len(unread) > 8 else ""
        settings.assume(f"left out: the attributes {', '.join(unread[:8])}{more}")
    return builder.build(parallel=graph.is_multigraph())


def _name(node: object) -> str:
    """NetworkX names a grid's nodes by tuples, and writes them to GraphML as "(0, 1)". Both give 0_1."""
    if isinstance(node, str) and re.fullmatch(r"\(-?[0-9]+(, -?[0-9]+)+\)", node):
        return node[1:-1].replace(", ", "_")
    return "_".join(map(str, node)) if isinstance(node, tuple) else str(node)


def read_graphml(root: ElementTree.Element, settings: Settings) -> Network:
    import networkx

    declared = {node.get("id") for node in root.iterfind(".//{*}node")}
    check_size(nodes=len(declared))
    for edge in root.iterfind(".//{*}edge"):
        for end in (edge.get("source"), edge.get("target")):
            if end is None or end not in declared:
                raise InputError(f"an edge ends at the unknown node {quoted(end)}")
    if root.tag == "graphml":
        root.set("xmlns", "http://graphml.graphdrawing.org/xmlns")
    try:
        with warnings.catch_warnings(action="ignore"):
            graph = networkx.parse_graphml(ElementTree.tostring(root, "unicode"))
    except (networkx.NetworkXError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"not valid GraphML: {str(error)[:200]}") from None
    return from_graph(graph, settings)


def _fields(attributes: Mapping[Any, Any]) -> dict[str, str]:
    fields = {}
    for label, value in attributes.items():
        key, unit = link_list.meaning(str(label))
        if key and value is not None and (text := str(value).strip()):
            fields[key] = tables.quantity(text, ",", unit) if unit else text
    return fields
