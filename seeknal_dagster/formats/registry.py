"""The node kinds and the link passes. A new kind or pass is added here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import get_ignoring_case
from seeknal_dagster.graph.nodes import Node

if TYPE_CHECKING:
    from seeknal_dagster.formats.decorated.call import DecoratorCall


@dataclass(frozen=True)
class NodeKind:
    """The readers of one `kind`.

    Each is named as `module:attribute`, relative to this package, and is imported on first use.
    A project therefore does not load the parsers of the kinds that it does not have.
    """

    config_class: str
    decorator_reader: str | None = None
    """The function that reads the `seeknal.pipeline` decorator with the kind's name."""
    config_variants: Mapping[str, str] = field(default_factory=dict)
    """By top-level key, the config class to use instead if a document has that key."""

    def load_config_class(self, data: object = None) -> type[NodeConfig]:
        """Return the class that validates the document `data`, or the default class."""
        variants = self.config_variants.items()
        matches = (target for key, target in variants if get_ignoring_case(data, key) is not None)
        config_class: type[NodeConfig] = _import_attribute(next(matches, self.config_class))
        return config_class

    def read_decorator(self, call: "DecoratorCall", load_context: LoadContext) -> Node:
        """Return the node that `call` declares. The kind must be in `DECORATOR_KINDS`."""
        assert self.decorator_reader
        node: Node = _import_attribute(self.decorator_reader)(call, load_context)
        return node


class LinkPass(NamedTuple):
    """A function of the project's nodes that runs only if one of them has `trigger_kind`."""

    trigger_kind: str
    function: str
    """Named and imported like the readers of a `NodeKind`."""

    def link_nodes(self, nodes: list[Node], load_context: LoadContext) -> list[Node]:
        """Return the nodes that result from running the pass on `nodes`."""
        linked_nodes: list[Node] = _import_attribute(self.function)(nodes, load_context)
        return linked_nodes


NODE_KINDS: Mapping[str, NodeKind] = {
    "aggregation": NodeKind("kinds.aggregation:AggregationConfig"),
    "code": NodeKind("kinds.code:CodeConfig"),
    "exposure": NodeKind("kinds.exposure:ExposureConfig"),
    "feature_group": NodeKind(
        "kinds.feature_group:FeatureGroupConfig", "kinds.feature_group:read_decorator"
    ),
    "metric": NodeKind("kinds.metric:MetricConfig"),
    "model": NodeKind("kinds.model:ModelConfig"),
    "profile": NodeKind("kinds.profile:ProfileConfig"),
    "rule": NodeKind("kinds.rule:RuleConfig"),
    "script": NodeKind("kinds.script:ScriptConfig"),
    "second_order_aggregation": NodeKind(
        "kinds.second_order_aggregation:SecondOrderConfig",
        "kinds.second_order_aggregation:read_decorator",
    ),
    "semantic_model": NodeKind("kinds.semantic_model:SemanticModelConfig"),
    "source": NodeKind("kinds.source:SourceConfig", "kinds.source:read_decorator"),
    "transform": NodeKind(
        "kinds.transform:TransformConfig",
        "kinds.transform:read_decorator",
        config_variants={"template": "duckpad.yaml_config:TemplateConfig"},
    ),
}

DECORATOR_KINDS = tuple(name for name, kind in NODE_KINDS.items() if kind.decorator_reader)

LINK_PASSES = (
    LinkPass("transform", "links.transforms:link_transforms"),
    LinkPass("rule", "links.entities:add_entities"),  # a rule may depend on an entity
    LinkPass("rule", "links.rules:merge_rules"),
    LinkPass("metric", "links.metrics:link_metrics"),
    LinkPass("feature_group", "links.entities:add_entities"),  # skips existing entities
    LinkPass("exposure", "links.exposures:check_exposure_destinations"),
)
"""In execution order."""


def _import_attribute(target: str) -> Any:
    module_name, attribute = target.split(":")
    return getattr(import_module(f".{module_name}", __package__), attribute)
