"""Keras on TensorFlow: the forward pass and the optimizer of an eager step."""

from __future__ import annotations

from ... import phases
from . import builds_graph
from .functions import unconverted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install(keras: Any) -> None:
    if hasattr(keras, "ops") and keras.backend.backend() != "tensorflow":  # Keras 3
        return
    layer = keras.layers.Layer
    layer.__call__ = unconverted(phases.module_call(layer.__call__, builds_graph))
    legacy = getattr(keras.optimizers, "legacy", keras.optimizers)
    for cls in {keras.optimizers.Optimizer, legacy.Optimizer}:
        if hasattr(cls, "apply_gradients"):  # Keras 3 keeps only the name of the legacy class
            step = phases.in_phase(phases.OPTIMIZER, cls.apply_gradients, builds_graph)
            cls.apply_gradients = unconverted(step)
