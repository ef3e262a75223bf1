"""Handlers for flow pipelines that run in Python, outside the PostgreSQL server."""

from ._context import Batch, Context, Group, Item
from ._errors import DuplicateComputationError, FlowError, LayoutError, UnknownComputationError
from ._literals import INFINITY, JSON_NULL, MINUS_INFINITY
from ._outputs import Builder, IdSuffix
from ._pipeline import Computation, Pipeline
from ._records import Row
from ._states import ProtoState, RawState

__all__ = [
    "INFINITY",
    "JSON_NULL",
    "MINUS_INFINITY",
    "Batch",
    "Builder",
    "Computation",
    "Context",
    "DuplicateComputationError",
    "FlowError",
    "Group",
    "IdSuffix",
    "Item",
    "LayoutError",
    "Pipeline",
    "ProtoState",
    "RawState",
    "Row",
    "UnknownComputationError",
]
