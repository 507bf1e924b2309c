"""Lends plugins the trainer's real objects, and is the wall around those.

A run's `offer` names the objects. Each plugin has a `session`, which keeps its handles and checks
every use against the `tables`, whose format is in `rules`. Nothing that a plugin sends is trusted.
"""
