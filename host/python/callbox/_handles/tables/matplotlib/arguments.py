"""The arguments that a plugin may give matplotlib.

None of them is a path, a font, a format string or code. A drawing cannot be interrupted, so each
number that says how much there is to draw has a bound.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ...rules import Refused
from ..operations import shape_of

_FREE = """align alpha annotation_clip arg arrowprops arrowstyle aspect ax axis bbox bbox_inches
bbox_to_anchor boxstyle c cmap color colors constrained_layout cumulative density ecolor edgecolor
edgecolors extent facecolor fmt fontdict fontstyle fontweight format fraction frameon ha handles
height histtype horizontalalignment interpolation label labelbottom labelleft labels labelrotation
layout loc log mappable marker markeredgecolor markerfacecolor minor num orientation origin range
rotation sharex sharey shrink squeeze t text textcoords tick_label tick_labels ticks title transform
transparent v va value verticalalignment visible vmax vmin weight where which width x x1 xerr xlabel
xlim xmax xmin xscale xticklabels xticks xy xycoords xytext y y1 y2 yerr ylabel ylim ymax ymin
yscale yticklabels yticks zorder X Z b left right bottom top linestyle linestyles ls"""
_RANGES = {
    "fontsize labelsize size title_fontsize": (0, 200),
    "capsize markersize ms labelpad pad": (0, 200),
    # Dashes are as long as the line is wide, so a very thin line has very many.
    "elinewidth linewidth linewidths lw": (0.05, 50),
    "s": (0, 50_000),
    "bins": (1, 2000),
    "levels markevery": (1, 1000),
    "ncol ncols nrows": (1, 32),
    "figsize w h": (0.1, 200),
    "dpi": (1, 1200),
    "hspace pad_inches rect wspace h_pad w_pad": (-1, 10),
}
_BOUNDS = {name: bounds for names, bounds in _RANGES.items() for name in names.split()}
KEYWORDS = " ".join([_FREE, *_BOUNDS])

_MOST_VALUES = 10_000_000
_MOST_PARTS = 2000
_DRAW_ONE_PART = {"contour", "contourf", "imshow", "matshow", "pcolormesh", "scatter"}
_DRAW_A_PART_FOR_EACH = {"bar", "barh", "set", "set_ticks", "set_xticks", "set_yticks"}
_MOST_FORMULA, _MOST_BRACES = 200, 12


def check(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> None:
    name = getattr(function, "__name__", "")
    named = dict(options)
    for key, value in inspect.signature(function).bind_partial(*arguments).arguments.items():
        named |= {} if key == "args" else {key: value}
    if name == "subplots_adjust":
        named = {"rect": list(named.values())}
    elif name in ("add_subplot", "subplot") and len(arguments) == 3:
        named |= {"nrows": arguments[0], "ncols": arguments[1]}
    elif name.startswith("contour") and len(arguments) in (2, 4):
        named["levels"] = arguments[-1]
    _check_options(name, named)
    values = [*arguments, *options.values()]
    for leaf in _leaves(values):
        if isinstance(leaf, str):
            _check_text(leaf)
    if sum(math.prod(getattr(leaf, "shape", ())) for leaf in _leaves(values)) > _MOST_VALUES:
        raise Refused(f"one call can draw at most {_MOST_VALUES:,} values")
    if max((_parts(name, each) for each in values), default=0) > _MOST_PARTS:
        raise Refused(f"one call can draw at most {_MOST_PARTS:,} bars, lines or labels")


def _check_options(function: str, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in _BOUNDS and name not in KEYWORDS.split():
            raise Refused(f"`{function}` with `{str(name)[:100]}` is not offered in the sandbox")
        if isinstance(value, dict):
            _check_options(function, value)
        elif name in ("linestyle", "linestyles", "ls") and not isinstance(value, str):
            raise Refused('a line\'s style must be text, such as "--"')
        elif name == "bins" and isinstance(value, str):
            raise Refused("the sandbox takes a number of bins, or their edges")
        elif name in _BOUNDS:
            _check_range(name, value)


def _check_range(name: str, value: Any) -> None:
    import numpy

    if name in ("bins", "levels") and shape_of(value):
        value = math.prod(shape_of(value))
    low, high = _BOUNDS[name]
    for leaf in _leaves(value):
        # A size may be a word such as "large", and `s` is also the name of a text's string.
        is_word = isinstance(leaf, str) and (name == "s" or leaf.replace("-", "").isalpha())
        if leaf is not None and not is_word:
            numbers = numpy.asarray(leaf, float)
            if not ((low <= numbers) & (numbers <= high) | (numbers == 0)).all():
                raise Refused(f"in the sandbox, `{name}` can be from {low} to {high}")


def _check_text(text: str) -> None:
    """matplotlib lays out a formula by a parser whose time grows quickly with its nesting."""
    if len(text) > 2000:
        raise Refused("a text in a figure can have at most 2,000 characters")
    if text.count("$") > 1 and (len(text) > _MOST_FORMULA or text.count("{") > _MOST_BRACES):
        raise Refused("that formula is too long for the sandbox")


def _parts(function: str, value: Any) -> int:
    """How many objects an argument becomes. Most functions make a line of each column."""
    shape = shape_of(value)
    is_text = isinstance(value, list | tuple) and any(isinstance(each, str) for each in value)
    if function in _DRAW_ONE_PART:
        return 0
    if is_text or function in _DRAW_A_PART_FOR_EACH:
        return math.prod(shape)
    # A list of data sets has one in each row, and an array has one in each column.
    is_by_row = function in ("boxplot", "hist") and isinstance(value, list | tuple)
    return math.prod(shape[:-1] if is_by_row else shape[1:])


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | set | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield value
