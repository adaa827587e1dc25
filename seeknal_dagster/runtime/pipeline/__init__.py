"""Seeknal's pipeline API, which a node imports as `seeknal.pipeline`."""

from __future__ import annotations

import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import context, decorators, llm, materialization, materialization_config
from .context import PipelineContext, PipelineState
from .decorators import (
    clear_registry,
    feature_group,
    get_registered_nodes,
    materialize,
    second_order_aggregation,
    source,
    transform,
)
from .llm import PipelineLLM
from .materialization import IcebergTable, Materialization, OfflineConfig, OnlineConfig
from .materialization_config import MaterializationConfig

if TYPE_CHECKING:
    from .feature_frame import FeatureFrame

__all__ = [
    "FeatureFrame",
    "IcebergTable",
    "Materialization",
    "MaterializationConfig",
    "OfflineConfig",
    "OnlineConfig",
    "PipelineContext",
    "PipelineLLM",
    "PipelineState",
    "clear_registry",
    "feature_group",
    "get_registered_nodes",
    "materialize",
    "second_order_aggregation",
    "source",
    "transform",
]


def __getattr__(name: str) -> Any:
    """Import FeatureFrame lazily, since it needs pandas, which an environment may lack."""
    if name != "FeatureFrame":
        raise AttributeError(f"seeknal.pipeline has no {name}")
    from .feature_frame import FeatureFrame

    return FeatureFrame


def install_modules(root: Path) -> None:
    """Register this package as `seeknal.pipeline`, and `root`/seeknal as the package `seeknal`."""
    package = sys.modules["seeknal"] = ModuleType("seeknal")
    package.__path__ = [str(root / "seeknal")]
    vars(package)["pipeline"] = sys.modules["seeknal.pipeline"] = sys.modules[__name__]
    for module in (context, decorators, llm, materialization, materialization_config):
        sys.modules[f"seeknal.pipeline.{module.__name__.rpartition('.')[2]}"] = module
    sys.modules["seeknal.pipeline.state"] = context
    sys.modules["seeknal.pipeline.feature_frame"] = sys.modules[__name__]
