"""pyplot's functions, on a current figure that is the plugin's own.

The real ones would draw on whatever figure the script has open, and could open a window.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...rules import Refused
from .figures import drawing, new_figure, styles

if TYPE_CHECKING:
    from ...session import Session

_OF_A_FIGURE = "constrained_layout", "dpi", "facecolor", "figsize", "layout"
_SHOW_AN_IMAGE = "contour", "contourf", "imshow", "matshow", "pcolormesh", "scatter"


class Pyplot:
    """One plugin's open figures, of which the last is the current one."""

    def __init__(self, session: Session) -> None:
        self._owner = weakref.ref(session)
        self._figures: dict[object, Any] = {}
        self.image: Any = None
        """What `colorbar` is for, unless it is told."""

    @property
    def _session(self) -> Session:
        session = self._owner()
        assert session
        return session

    def figure(self, num: Any = None, figsize: Any = None, dpi: Any = None, **options: Any) -> Any:
        numbers = [each for each in self._figures if isinstance(each, int)]
        key = self._key_of(num) or max(numbers, default=0) + 1
        figure = self._figures.pop(key, None)
        if figure is None:
            figure = new_figure(self._session, figsize=figsize, dpi=dpi, **options)
            self._session.scratch["figure", id(figure)] = True
        self._figures[key] = figure
        return figure

    def gcf(self) -> Any:
        return next(reversed(self._figures.values())) if self._figures else self.figure()

    def gca(self) -> Any:
        figure = self.gcf()
        if figure.axes and ("figure", id(figure)) not in self._session.scratch:
            self._session.warn(
                "it draws on a figure from an earlier hook, which would be empty after a resume"
            )
        return self._draw(figure.gca)

    def subplot(self, *place: int, **options: Any) -> Any:
        figure = self.gcf()
        axes = self._draw(figure.add_subplot, *place, **options)
        same = axes.get_subplotspec()
        earlier = [
            each for each in figure.axes if each is not axes and each.get_subplotspec() == same
        ]
        if earlier and not options:
            axes.remove()
            return figure.sca(earlier[0])
        return axes

    def subplots(self, *grid: int, num: Any = None, **options: Any) -> tuple[Any, Any]:
        own = {name: options.pop(name) for name in _OF_A_FIGURE if name in options}
        figure = self.figure(num, **own)
        return figure, self._draw(figure.subplots, *grid, **options)

    def close(self, which: Any = None) -> None:
        if which == "all":
            self._figures.clear()
        elif self._figures:
            self._figures.pop(self._key_of(self.gcf() if which is None else which), None)
        self.image = None

    def _key_of(self, which: Any) -> Any:
        return next((key for key, each in self._figures.items() if each is which), which)

    def _draw(self, function: Any, *given: object, **options: object) -> Any:
        return drawing(self._session, function, None, given, options)


_each: weakref.WeakKeyDictionary[Session, Pyplot] = weakref.WeakKeyDictionary()


def named(run: Callable[..., object], name: str) -> Callable[..., object]:
    return lambda session, /, *given, **options: run(session, name, *given, **options)


def own(session: Session, name: str, /, *given: object, **options: object) -> object:
    return getattr(_pyplot(session), name)(*given, **options)


def on_axes(session: Session, name: str, /, *given: object, **options: object) -> object:
    pyplot = _pyplot(session)
    result = drawing(session, getattr(pyplot.gca(), name), None, given, options)
    if name in _SHOW_AN_IMAGE:
        pyplot.image = result
    return result


def label(session: Session, name: str, /, *given: object, **options: object) -> object:
    return on_axes(session, f"set_{name}", *given, **options)


def scale(session: Session, name: str, /, *given: object, **options: Any) -> object:
    """For the limits and the ticks, whose functions read if they are given nothing to set."""
    axes = _pyplot(session).gca()
    if name.endswith("lim"):
        return on_axes(session, f"{'set' if given or options else 'get'}_{name}", *given, **options)
    ticks, labels = [*given, None, None][:2]
    ticks, labels = options.pop("ticks", ticks), options.pop("labels", labels)
    if ticks is not None:
        on_axes(session, f"set_{name}", ticks)
    if labels is not None:
        on_axes(session, f"set_{name[0]}ticklabels", labels, **options)
    texts = getattr(axes, f"get_{name[0]}ticklabels")()
    for text in texts if labels is None and options else ():
        drawing(session, text.set, None, (), options)
    return getattr(axes, f"get_{name}")(), texts


def on_figure(session: Session, name: str, /, *given: object, **options: object) -> object:
    pyplot = _pyplot(session)
    if name == "colorbar" and not given:
        options.setdefault("mappable", pyplot.image)
    if name == "clf":
        session.scratch["figure", id(pyplot.gcf())] = True
    return drawing(session, getattr(pyplot.gcf(), name), None, given, options)


def on_screen(session: Session, name: str, /, *_: object, **__: object) -> None:
    if name == "show":
        session.warn("`show` has no screen in the sandbox; `savefig` writes to the plugin's folder")


def use_style(session: Session, name: str) -> None:
    from matplotlib import style

    # The real function would take any other name for a path or a URL.
    if name != "default" and name not in style.library:
        raise Refused(f"`{name[:100]}` is not one of matplotlib's own styles")
    earlier = styles.get(session, {})
    styles[session] = {} if name == "default" else {**earlier, **style.library[name]}


def _pyplot(session: Session) -> Pyplot:
    if session not in _each:
        _each[session] = Pyplot(session)
    return _each[session]
