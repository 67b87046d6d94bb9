"""Core ops as calls of the kernels, by family. Importing this fills the table."""

from converters.formats.cpp.ops import (
    control,
    elementwise,
    moving,
    products,
    reductions,
    selection,
    spatial,
)

__all__ = ["control", "elementwise", "moving", "products", "reductions", "selection", "spatial"]
