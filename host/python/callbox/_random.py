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


def global_states() -> tuple[object, object]:
    """Those of `random` and `numpy.random` as plain values, the second only if it is in use."""
    numpy_random = sys.modules.get("numpy.random")
    if not numpy_random or not isinstance(numpy_random.get_bit_generator(), numpy_random.MT19937):
        return random.getstate(), None
    name, words, *rest = numpy_random.get_state()
    return random.getstate(), (name, tuple(words.tolist()), *rest)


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
    return bool(comparable(one) == comparable(other))


def is_generator(value: object) -> bool:
    return is_generator_class(type(value))


def is_generator_class(kind: type) -> bool:
    kinds: tuple[type, ...] = (random.Random,)
    if numpy := sys.modules.get("numpy"):
        kinds += (numpy.random.Generator, numpy.random.RandomState)
    if torch := sys.modules.get("torch"):
        kinds += (torch.Generator,)
    return issubclass(kind, kinds) and not issubclass(kind, random.SystemRandom)


def state_of(generator: Any) -> Any:
    """That of a generator of `random`, NumPy or torch."""
    if hasattr(generator, "bit_generator"):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if hasattr(generator, "bit_generator"):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def comparable(state: Any) -> object:
    if isinstance(state, dict):
        return {name: comparable(value) for name, value in state.items()}
    if isinstance(state, tuple | list):
        return [each.tolist() if hasattr(each, "tolist") else each for each in state]
    return state.tolist() if hasattr(state, "tolist") else state


def save(folder: Path, **others: object) -> None:
    """Writes the random state, and whatever else is this rank's own."""
    _stored.write_pickle(folder / "state.pickle", {"random": capture(), **others})


def load(folder: Path) -> dict[str, Any]:
    """Reads it all back. The random state, under "random", is the caller's to restore."""
    return dict(_stored.read_pickle(folder / "state.pickle"))
