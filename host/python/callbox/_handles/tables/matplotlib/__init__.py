"""matplotlib's plotting. A plugin has figures of its own, apart from the script's."""

from __future__ import annotations

from typing import Any

from ...rules import Kind, Table, call, read
from . import pyplot
from .arguments import KEYWORDS
from .figures import drawing, encode, lent

_PLOTS = """annotate axhline axhspan axis axvline axvspan bar barh boxplot cla contour contourf
errorbar fill_between grid hist hlines imshow legend loglog margins matshow minorticks_on pcolormesh
plot scatter semilogx semilogy stem step text tick_params twinx vlines"""
_LABELS = "title xlabel xscale ylabel yscale"
_OF_AXES = """clear get_legend_handles_labels get_xaxis get_xlim get_xticklabels get_yaxis get_ylim
get_yticklabels invert_xaxis invert_yaxis set set_aspect set_axis_off set_facecolor set_title
set_xlabel set_xlim set_xscale set_xticklabels set_xticks set_ylabel set_ylim set_yscale
set_yticklabels set_yticks"""
_OF_FIGURE = "clf colorbar subplots_adjust suptitle tight_layout"
_OF_ANY_PART = "remove set_alpha set_color set_label set_visible"


def _drawn(members: str) -> Any:
    return call("", members, "compute", keywords=KEYWORDS, through=drawing)


def _in_pyplot(members: str, run: Any) -> list[Any]:
    """`run` gets the session and the member's name, and then the arguments."""
    return [
        call("matplotlib.pyplot", name, "compute", keywords=KEYWORDS, run=pyplot.named(run, name))
        for name in members.split()
    ]


def _color_map(_: object, name: str) -> object:
    import matplotlib

    return matplotlib.colormaps[name]


TABLE = Table(
    names=[
        *_in_pyplot(_PLOTS, pyplot.on_axes),
        *_in_pyplot(_LABELS, pyplot.label),
        *_in_pyplot("xlim xticks ylim yticks", pyplot.scale),
        *_in_pyplot(_OF_FIGURE, pyplot.on_figure),
        *_in_pyplot("close figure gca gcf subplot subplots", pyplot.own),
        *_in_pyplot("draw ioff ion pause switch_backend", pyplot.on_screen),
        call(
            "matplotlib.pyplot",
            "show",
            "compute",
            keywords="block",
            run=pyplot.named(pyplot.on_screen, "show"),
        ),
        call("matplotlib", "use", keywords="force", run=pyplot.named(pyplot.on_screen, "use")),
        call("matplotlib.pyplot.style", "use", "compute", run=pyplot.use_style),
        call("matplotlib.pyplot", "get_cmap", "compute", run=_color_map),
        *(
            read("matplotlib.pyplot.cm", name, run=lambda it, name=name: _color_map(it, name))
            for name in ("Blues", "Greens", "Greys", "Reds", "binary", "gray", "jet", "viridis")
        ),
    ],
    kinds=[
        Kind(
            "Figure",
            [
                _drawn(f"{_OF_FIGURE} add_subplot clear gca legend set_size_inches subplots text"),
                read("", "axes"),
                call("", "savefig", "compute", keywords=KEYWORDS, positional=1, run=encode),
            ],
            is_passable=True,
        ),
        Kind(
            "Axes",
            [
                _drawn(f"{_PLOTS} {_OF_AXES}"),
                read("", "figure transAxes xaxis yaxis"),
                read("", "spines", run=lambda _, axes, name: dict(axes.spines)),
            ],
        ),
        Kind("Axis", [_drawn("grid set_ticklabels set_ticks tick_bottom tick_top")]),
        Kind("Line2D", [_drawn("set_data set_xdata set_ydata")]),
        Kind("Artist", [_drawn(_OF_ANY_PART)], is_passable=True),
        Kind("Colorbar", [_drawn("set_label"), read("", "ax")]),
        *(Kind(name, is_passable=True) for name in ("Colormap", "Transform")),
        Kind(
            "Grid",
            [
                read("", "shape size ndim"),
                read("", "flat", run=lambda _, grid, name: lent(grid.ravel())),
                call("", "__len__"),
                call("", "__iter__", run=lambda _, grid: [lent(each) for each in grid]),
                call("", "__getitem__", run=lambda _, grid, key: lent(grid[key])),
                call("", "flatten ravel", run=lambda _, grid: lent(grid.ravel())),
            ],
        ),
    ],
)
