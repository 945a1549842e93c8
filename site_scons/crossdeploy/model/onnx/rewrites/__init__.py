"""Operators that back ends lack or get wrong, written in terms of those that they have."""

from crossdeploy.model.onnx.rewrites import (
    arithmetic,
    control,
    functions,
    grouped_attention,
    indexing,
    last_position,
    quantized,
    recurrent,
    resize,
    sequences,
    signal,
    structure,
    transformers,
    windows,
)

_MODULES = (
    arithmetic,
    control,
    functions,
    grouped_attention,
    indexing,
    last_position,
    quantized,
    recurrent,
    resize,
    sequences,
    signal,
    structure,
    transformers,
    windows,
)
REWRITES = {name: rewrite for module in _MODULES for name, rewrite in module.REWRITES.items()}
