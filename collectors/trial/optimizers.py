"""Describe an update by what rounding cannot move: the optimizer's settings, and how many variables it trains."""

from __future__ import annotations

from typing import Any

_SETTINGS = (
    *("momentum", "nesterov", "rho", "beta_1", "beta_2", "epsilon", "amsgrad", "weight_decay"),
    *("clipnorm", "clipvalue", "global_clipnorm", "use_ema", "ema_momentum", "gradient_accumulation_steps"),
)


def unwrapped(optimizer: Any) -> Any:
    """Return the optimizer that a LossScaleOptimizer stands for."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def describe(optimizer: Any, variable_count: int) -> dict[str, Any]:
    """Only Python's own values are read. They are the ones that tracing freezes."""
    described: dict[str, Any] = {"variables": variable_count}
    for name in _SETTINGS:
        value = vars(optimizer).get(name, optimizer)
        if value is None or isinstance(value, (int, float)):
            described[name] = float(value or 0)
    return described


def learning_rate(optimizer: Any) -> Any:
    rate = optimizer.learning_rate
    if callable(rate):  # Keras's older optimizers give the schedule itself
        return rate(optimizer.iterations) if hasattr(rate, "get_config") else rate()
    return rate
