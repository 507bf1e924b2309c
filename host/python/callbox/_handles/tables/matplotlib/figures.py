"""Makes, draws on and encodes a plugin's figures."""

from __future__ import annotations

import functools
import io
import weakref
from typing import TYPE_CHECKING, Any

from ...._arrays import as_numpy
from ...rules import InRole, Refused
from . import arguments

if TYPE_CHECKING:
    from ...session import Session

_FORMATS = "png", "jpg", "jpeg", "pdf", "svg"
_MOST_PIXELS = 64_000_000
_FIGURE_BYTES, _CALL_BYTES = 200_000, 20_000
# The script's own settings must not hand a plugin's text to TeX, or its images to a file.
_SAFE = {"text.usetex": False, "svg.image_inline": True, "savefig.directory": ""}

styles: weakref.WeakKeyDictionary[Session, dict[str, Any]] = weakref.WeakKeyDictionary()
"""The settings of the styles that each plugin has chosen."""


def new_figure(session: Session, **options: Any) -> Any:
    figure_class, canvas_class = _classes()
    arguments.check(figure_class, (), options)
    with _settings(session):
        figure = figure_class(**options)
    canvas_class(figure)
    session.charge(figure, _FIGURE_BYTES)
    return figure


def drawing(session: Session, function: Any, _: object, given: Any, options: Any) -> Any:
    """Calls any method of a figure or its parts."""
    arguments.check(function, given, options)
    given = [_plain(each) for each in given]
    options = {name: _plain(each) for name, each in options.items()}
    with _settings(session):
        result = function(*given, **options)
    # The figure keeps a copy of the data for as long as it has the part that this made.
    part = result[0] if isinstance(result, list) and result else result
    if hasattr(part, "get_figure"):
        sizes = (getattr(each, "nbytes", 0) for each in (*given, *options.values()))
        session.charge(part, _CALL_BYTES + 2 * sum(sizes))
    return lent(result)


def encode(session: Session, figure: Any, format: str, **options: Any) -> bytes:
    """The file that `savefig` would write. The plugin puts it in its own folder."""
    if format not in _FORMATS:
        raise Refused(f"the sandbox saves a figure only as one of {', '.join(_FORMATS)}")
    arguments.check(figure.savefig, (), options)
    session.budget.allow_model_time()
    file = io.BytesIO()
    with _settings(session):
        figure.savefig(file, format=format, **options)
    return file.getvalue()


def lent(result: Any) -> object:
    """`subplots` gives its axes in an array of objects."""
    if isinstance(result, tuple) and type(result) is not tuple:
        return list(result)
    is_grid = getattr(result, "dtype", None) == "object"
    return InRole(result, "matplotlib.Grid") if is_grid else result


def _plain(value: Any) -> Any:
    is_tensor = hasattr(value, "__array__") and hasattr(value, "shape")
    return as_numpy(value) if is_tensor and type(value).__module__ != "numpy" else value


def _settings(session: Session | None) -> Any:
    import matplotlib

    return matplotlib.rc_context({**(styles.get(session, {}) if session else {}), **_SAFE})


def _check_pixels(width: float, height: float) -> None:
    if not width * height <= _MOST_PIXELS:
        raise Refused(f"a figure can have at most {_MOST_PIXELS:,} pixels")


@functools.cache
def _classes() -> tuple[Any, Any]:
    from matplotlib import figure
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    class Figure(figure.Figure):
        """A logger may draw it too, which these settings must hold for as well."""

        # W&B knows a figure by its class's module.
        __module__ = figure.__name__

        def __init__(self, **options: Any) -> None:
            super().__init__(**options)
            _check_pixels(*self.bbox.size)

        def set_size_inches(self, w: Any, h: Any = None, forward: bool = True) -> None:
            width, height = w if h is None else (w, h)
            _check_pixels(width * self.dpi, height * self.dpi)
            super().set_size_inches(width, height, forward)

        def draw(self, renderer: Any) -> None:
            with _settings(None):
                super().draw(renderer)

    class Canvas(FigureCanvasAgg):
        def get_renderer(self) -> Any:
            # A tight box around a far-off text makes the picture larger than the figure.
            _check_pixels(*self.figure.bbox.size)
            return super().get_renderer()

    return Figure, Canvas
