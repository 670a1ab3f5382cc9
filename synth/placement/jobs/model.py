"""A transformer's shape and its batch: the [model] table of a job file."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property

from topologies.support.errors import InputError
from topologies.support.fields import Fields

MAX_LAYERS = 10_000
_HEAD_WIDTH = 128
_MISMATCH = 0.02


@dataclass(frozen=True, eq=False)
class Model:
    """Widths are over all heads. `stated` has the keys that the user gave, and the others are inferred."""

    layers: int
    hidden: int
    heads: int
    query_width: int
    key_width: int
    feedforward: int
    gated: bool
    vocabulary: int
    tied: bool
    dropout: bool
    flash_attention: bool
    sequence: int
    batch: int
    parameters: float
    element_bytes: float
    gradient_bytes: float
    experts: int
    top_k: int
    expert_layers: int
    expert_feedforward: int
    shared_feedforward: int
    expert_parameters: float
    dispatch_bytes: float
    stated: frozenset[str]

    @property
    def key_heads(self) -> int:
        return max(1, self.heads * self.key_width // self.query_width)

    @property
    def matrices(self) -> int:
        """In one feed-forward network."""
        return 2 + self.gated

    @property
    def sparse(self) -> float:
        """The share of the layers that have experts."""
        return self.expert_layers / self.layers

    @property
    def dense_feedforward(self) -> float:
        """The width that every token passes, as a mean over the layers."""
        return (1 - self.sparse) * self.feedforward + self.sparse * self.shared_feedforward

    @property
    def embeddings(self) -> int:
        """The parameters of the input and output tables."""
        return self.vocabulary * self.hidden * (2 - self.tied)

    @property
    def layer_by_shape(self) -> float:
        """One layer's parameters outside the experts, as its widths give them."""
        attention = 2 * (self.query_width + self.key_width)
        return self.hidden * (attention + self.matrices * self.dense_feedforward)

    @property
    def by_shape(self) -> float:
        return self.layers * self.layer_by_shape + self.expert_parameters + self.embeddings

    @cached_property
    def layer_parameters(self) -> float:
        """The same as `parameters` gives them, which holds where the two differ."""
        return (self.parameters - self.expert_parameters - self.embeddings) / self.layers

    @cached_property
    def flops(self) -> float:
        """The model FLOPs of an iteration, as MFU counts them (arXiv 2204.02311, appendix B)."""
        active = self.layers * self.layer_parameters + self.expert_parameters * self.top_k / self.experts
        attention = 2 * self.layers * self.query_width * self.sequence
        return 6 * (active + self.vocabulary * self.hidden + attention) * self.batch * self.sequence

    def guesses(self) -> list[str]:
        """What memory and time depend on and the file does not say."""
        defaults = {
            "heads": self.heads,
            "feedforward": self.feedforward,
            "gated": self.gated,
            "vocabulary": self.vocabulary,
            **({"tied": self.tied} if self.vocabulary else {}),
            "dropout": self.dropout,
        }
        guessed = [
            f"{key} = {str(value).lower()}" for key, value in defaults.items() if key not in self.stated
        ]
        texts = [f"[model] has {', '.join(guessed)}"] if guessed else []
        if abs(self.by_shape / self.parameters - 1) > _MISMATCH:
            texts.append(
                f"the widths give {self.by_shape:.3g} parameters, not {self.parameters:.3g}: the layers'"
                " matrices are scaled to match, but a launch script's flags are not"
            )
        return texts


KEYS = (*(field.name for field in fields(Model)[:-1]), "microbatch", "config")


def read_model(table: Fields) -> Model:
    """Where the table is silent, `gated` and `tied` are whatever best explains its `parameters`."""
    usual = table.whole("feedforward", 4 * table.whole("hidden")) != 4 * table.whole("hidden")
    usual = table.of(bool, "gated", usual)
    free = "feedforward" in table.table
    shapes = [
        _shaped(table, table.of(bool, "gated", gated), table.of(bool, "tied", tied))
        for gated in (usual, not usual)[: 1 + free]
        for tied in (not gated, gated)
    ]
    counted = table.number("parameters", shapes[0].by_shape)
    shape = min(shapes, key=lambda one: round(abs(one.by_shape / counted - 1) / (_MISMATCH / 4)))
    model = replace(shape, parameters=counted)
    if model.layer_parameters <= 0:
        raise InputError(
            f"expert_parameters = {model.expert_parameters:g} and {model.embeddings:g} in embeddings must be"
            f" less than all parameters, {counted:g}"
        )
    for key, part, whole, total in (
        ("top_k", model.top_k, "experts", model.experts),
        ("expert_layers", table.whole("expert_layers", 1), "layers", model.layers),
        ("layers", model.layers, "the limit", MAX_LAYERS),
    ):
        if part > total:
            raise InputError(f"{key} = {part} is more than {whole} = {total}")
    return model


def _shaped(table: Fields, gated: bool, tied: bool) -> Model:
    layers, hidden, experts = table.whole("layers"), table.whole("hidden"), table.whole("experts", 1)
    element, dense = table.number("element_bytes", 2), experts == 1
    query, feedforward = table.whole("query_width", hidden), table.whole("feedforward", 4 * hidden)
    expert_layers = 0 if dense else table.whole("expert_layers", layers)
    per_width = expert_layers * experts * (2 + gated) * hidden
    width = feedforward
    if not dense and "feedforward" not in table.table and "expert_feedforward" not in table.table:
        width = math.ceil(table.number("expert_parameters") / per_width)
    width = table.whole("expert_feedforward", width)
    return Model(
        layers=layers,
        hidden=hidden,
        heads=table.whole("heads", query // math.gcd(query, _HEAD_WIDTH)),
        query_width=query,
        key_width=table.whole("key_width", query),
        feedforward=feedforward,
        gated=gated,
        vocabulary=table.whole("vocabulary", 0, zero=True),
        tied=tied,
        dropout=table.of(bool, "dropout", not gated),
        flash_attention=table.of(bool, "flash_attention", True),
        sequence=table.whole("sequence"),
        batch=table.whole("batch"),
        parameters=0,
        element_bytes=element,
        gradient_bytes=table.number("gradient_bytes", element),
        experts=experts,
        top_k=table.whole("top_k", 1 if dense else None),
        expert_layers=expert_layers,
        expert_feedforward=width,
        shared_feedforward=table.whole("shared_feedforward", 0, zero=True),
        expert_parameters=table.number("expert_parameters", per_width * width, zero=True) * (not dense),
        dispatch_bytes=table.number("dispatch_bytes", element),
        stated=frozenset(table.table),
    )
