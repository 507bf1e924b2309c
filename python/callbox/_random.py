"""The random state of each library that is in use."""

import pickle
import random
import sys
from pathlib import Path
from typing import Any

State = dict[str, Any]


def capture() -> State:
    state: State = {"python": random.getstate()}
    if numpy := sys.modules.get("numpy"):
        state["numpy"] = numpy.random.get_state()
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state()
        if torch.cuda.is_initialized():
            state["cuda"] = torch.cuda.get_rng_state()
    return state


def restore(state: State) -> None:
    random.setstate(state["python"])
    if "numpy" in state and (numpy := sys.modules.get("numpy")):
        numpy.random.set_state(state["numpy"])
    if "torch" in state and (torch := sys.modules.get("torch")):
        torch.set_rng_state(state["torch"])
        if "cuda" in state and torch.cuda.is_available():
            torch.cuda.set_rng_state(state["cuda"])


def save(folder: Path, **others: object) -> None:
    """Writes the random state, and whatever else is this rank's own."""
    (folder / "state.pickle").write_bytes(pickle.dumps({"random": capture(), **others}))


def load(folder: Path) -> dict[str, Any]:
    """Reads it all back. The random state, under "random", is the caller's to restore."""
    return dict(pickle.loads((folder / "state.pickle").read_bytes()))
