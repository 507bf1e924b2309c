"""How a callback is told that something is not offered."""

import contextlib
import linecache
import traceback
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .._driver import SettingError
from .._handles import Refusal
from .._state import StateError

AS_A_SETTING = "take the value as an argument of `__init__`, and give it in the config"
IN_AN_ATTRIBUTE = "keep the value in an attribute, which the script reads with `run.state()`"
_IF_TRUSTED = (
    "A callback that you trust can stay in the framework's own list of callbacks, where callbox "
    "resumes it exactly."
)
_MOST_SHOWN = 8


class NotOffered(Refusal):
    """What the sandbox itself refuses, with another way to do it."""

    def __init__(self, what: str, instead: str) -> None:
        super().__init__(f"{what} is not offered in the sandbox; {instead}")


class NotOfferedElsewhere(NotOffered):
    """What only the real object has, which a callback gets under its own framework."""

    def __init__(self, what: str, instead: str, grant: str | None = None) -> None:
        super().__init__(f"under another framework, {what}", instead)
        self.grant = grant
        """What the same use is known to need under its own."""


class Problem(NamedTuple):
    line: int
    text: str


def as_a_variable(*names: str) -> str:
    entries = ", ".join(f'"{name}": {name}' for name in names)
    return f"hand the script's own over, with `{{{entries}}}` as `sandbox.variables`"


def lost_write(what: str, line: int, way: str = IN_AN_ATTRIBUTE) -> Problem:
    return Problem(line, f"{what} is changed here, which the script would not see; {way}")


def refusal(
    file_name: str,
    problems: Iterable[Problem],
    is_plugin: bool = False,
    variables: Sequence[str] = (),
) -> SettingError:
    """Each problem once, at its first line, and one problem a line.

    A `callbox_plugin.Plugin` has no framework's list to stay in. `variables` are those that would
    take some of the problems away if the script handed them over.
    """
    first_lines: dict[str, int] = {}
    for line, text in sorted(problems, key=lambda problem: problem.line):
        if line not in first_lines.values():
            first_lines.setdefault(text, line)
    shown = [
        f"{file_name}, line {line}: {text}\n    {linecache.getline(file_name, line).strip()}"
        for text, line in list(first_lines.items())[:_MOST_SHOWN]
    ]
    if len(first_lines) > _MOST_SHOWN:
        shown.append(f"and {len(first_lines) - _MOST_SHOWN} more")
    if variables and not is_plugin:
        shown.append(f"For the values that the script computes, {as_a_variable(*variables)}.")
    return SettingError("\n".join(shown if is_plugin else [*shown, _IF_TRUSTED]))


@contextlib.contextmanager
def explained(file_name: str) -> Iterator[None]:
    """Gives what is refused at run time the same form as what the source shows."""
    try:
        yield
    except Refusal as error:
        text = " ".join([str(error), *getattr(error, "__notes__", ())])
        if not (lines := lines_of(error, file_name)):
            raise SettingError(f"{file_name}: {text}\n{_IF_TRUSTED}") from None
        raise refusal(file_name, [Problem(lines[-1], text)]) from None
    except StateError as error:
        raise StateError(f"{error}\n{_IF_TRUSTED}") from None
    except (ImportError, OSError) as error:
        # It most likely lacks a file, a module or the network, which the script has.
        error.add_note(_IF_TRUSTED)
        raise


def lines_of(error: BaseException, file_name: str) -> list[int]:
    """The lines of the script that an exception has passed, outermost first."""
    frames = traceback.extract_tb(error.__traceback__)
    return [frame.lineno or 0 for frame in frames if frame.filename == file_name]
