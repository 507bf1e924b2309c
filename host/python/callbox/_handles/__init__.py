"""Lends plugins the trainer's real objects, and is the wall around those.

A run's `offer` names the objects. A plugin's operations arrive in `verbs`, which finds their
objects in `lent` and has `checks` hold each use against the `tables`, whose format is in `rules`.
A table asks the plugin's `session` what it may do. Nothing that a plugin sends is trusted.
"""
