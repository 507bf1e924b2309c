"""The random state of each library that is in use."""

import contextlib
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import _stored

State = dict[str, Any]


def capture_cpu() -> State:
    """All that loading data can draw on."""
    state: State = {"python": random.getstate()}
    if numpy := sys.modules.get("numpy"):
        state["numpy"] = numpy.random.get_state()
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state()
    return state


def capture() -> State:
    state = capture_cpu()
    if torch := sys.modules.get("torch"):
        for name in ("cuda", "xpu"):
            backend = getattr(torch, name)
            if backend.is_initialized():
                state[name] = backend.get_rng_state()
                # One process may drive several devices, as under DataParallel.
                state[f"every {name}"] = backend.get_rng_state_all()
        if torch.backends.mps.is_available():
            state["mps"] = torch.mps.get_rng_state()
    return state


def restore(state: State) -> None:
    if "python" in state:
        random.setstate(state["python"])
    if "numpy" in state and (numpy := sys.modules.get("numpy")):
        numpy.random.set_state(state["numpy"])
    if "torch" in state and (torch := sys.modules.get("torch")):
        torch.set_rng_state(state["torch"])
        for name in ("cuda", "xpu", "mps"):
            backend = getattr(torch, name)
            if name in state and backend.is_available():
                if len(state.get(f"every {name}", ())) == backend.device_count():
                    backend.set_rng_state_all(state[f"every {name}"])
                backend.set_rng_state(state[name])


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Whatever is drawn inside, the code after it draws the same numbers."""
    state = capture()
    try:
        yield
    finally:
        restore(state)


def differing(one: State, other: State) -> set[str]:
    """The names under which two captures hold different states."""
    return {name for name in one if name in other and not is_same(one[name], other[name])}


def is_same(one: Any, other: Any) -> bool:
    """Compares generators' states, which may hold arrays."""
    return bool(_comparable(one) == _comparable(other))


def _comparable(state: Any) -> object:
    if isinstance(state, dict):
        return {name: _comparable(value) for name, value in state.items()}
    if isinstance(state, tuple):
        return [each.tolist() if hasattr(each, "tolist") else each for each in state]
    return state.tolist() if hasattr(state, "tolist") else state


def save(folder: Path, **others: object) -> None:
    """Writes the random state, and whatever else is this rank's own."""
    _stored.write_pickle(folder / "state.pickle", {"random": capture(), **others})


def load(folder: Path) -> dict[str, Any]:
    """Reads it all back. The random state, under "random", is the caller's to restore."""
    return dict(_stored.read_pickle(folder / "state.pickle"))
