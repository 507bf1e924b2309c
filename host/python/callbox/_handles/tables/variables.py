"""Assigning to a variable of Keras or TensorFlow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..rules import Refused, call

if TYPE_CHECKING:
    from ..session import Session


def _assign(session: Session, function: Any, variable: Any, arguments: Any, options: Any) -> Any:
    place = session.place_of(variable)
    if place is None:
        raise Refused("that variable cannot be set, since a resume could not find it again")
    is_rate = place.endswith("/learning_rate")
    if session.begin_change("hyperparameters" if is_rate else "weights"):
        if not is_rate and session.offer.note_write:
            session.offer.note_write(variable)
        function(*arguments)
        # The weights file lacks a variable among the settings, and one that Keras does not track.
        if not place.startswith("model/") or "/attribute " in place:
            session.offer.note_variable(place, variable)
    return variable


ASSIGNING = [
    call(
        "",
        "assign assign_add assign_sub",
        "hyperparameters|weights",
        positional=1,
        through=_assign,
        is_open=True,
    )
]
