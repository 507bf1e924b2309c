"""matplotlib, Pillow and scikit-learn's metrics through handles: the same results, and the wall."""

import io

import matplotlib
import numpy as np
import PIL.Image
import pytest
import sklearn.metrics
from matplotlib import pyplot

from callbox._handles.rules import PastLimit
from callbox_plugin._handles import Refusal, invoke
from lending import Lending, disconnect

DRAWINGS = [
    """
plt.figure(figsize=(2, 2))
plt.plot([3, 1, 2], "r--", label="loss", lw=2)
plt.title(r"$\\alpha^2$", fontsize="large"), plt.xticks([0, 2], ["a", "b"], rotation=45)
plt.ylim(0, plt.ylim()[1]), plt.legend(loc="best"), plt.grid(True)
plt.savefig(file, bbox_inches="tight", dpi=50)
""",
    """
figure, axes = plt.subplots(2, 2, figsize=(2, 2))
axes[0, 1].hist(np.arange(9), bins=3), axes.flat[0].bar(["a", "b"], [1, 2])
for each in axes[1]:
    figure.colorbar(each.imshow(np.eye(3), cmap="gray"), ax=each), each.axis("off")
figure.savefig(file)
""",
    """
plt.figure(figsize=(2, 2))
plt.subplot(1, 2, 1), plt.scatter([1, 2], [1, 2], c=[0, 1], s=9), plt.colorbar()
plt.subplot(122).text(0, 0, "12345678"), plt.subplot(1, 2, 2), plt.xlabel("x")
plt.savefig(file, format="png"), plt.show(block=False)
""",
    "Image.fromarray(np.eye(3, dtype='uint8')).resize((6, 6), Image.NEAREST).save(file, 'png')",
]


@pytest.fixture(autouse=True)
def headless():
    matplotlib.use("Agg")
    yield
    pyplot.close("all")
    disconnect()


def run(code, grants="compute"):
    lending = Lending({}, grants)
    paths = {"plt": "matplotlib.pyplot", "Image": "PIL.Image", "metrics": "sklearn.metrics"}
    with lending.hook():
        names = {name: lending.library(path) for name, path in paths.items()}
        exec(code, names := names | {"np": np, "file": io.BytesIO(), "invoke": invoke})
    return names


@pytest.mark.parametrize("code", DRAWINGS, ids=range(len(DRAWINGS)))
def test_a_picture_is_the_same_to_the_byte(code):
    exec(code, native := {"plt": pyplot, "Image": PIL.Image, "np": np, "file": io.BytesIO()})
    assert run(code)["file"].getvalue() == native["file"].getvalue()


def test_the_scripts_figures_and_settings_are_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    figure = pyplot.figure()
    with matplotlib.rc_context({"text.usetex": True}):
        before = dict(matplotlib.rcParams)
        run("plt.style.use('ggplot'); plt.title(r'\\input{a}'); plt.savefig('a'); plt.close('all')")
        assert dict(matplotlib.rcParams) == before
    assert pyplot.gcf() is figure and not figure.axes
    assert PIL.Image.open("a.png").size == (640, 480)


def test_a_score_is_the_same():
    code = "result = metrics.classification_report(['a', 'b'], ['a', 'a'], zero_division=0)"
    exec(code, native := {"metrics": sklearn.metrics})
    assert run(code)["result"] == native["result"]
    with pytest.raises(PermissionError, match="compute"):
        run(code, grants="")


@pytest.mark.parametrize(
    "code",
    [
        "plt.style.use('./mine.mplstyle')",
        "plt.rcParams",
        "plt.imread('a.png')",
        "plt.title('a', usetex=True)",
        "plt.title('a', {'fontproperties': 'a.ttf'})",
        "plt.legend(prop={'fname': 'a.ttf'})",
        "plt.gca().set(url='a')",
        "plt.gca().xaxis.set_major_formatter('{x.__class__}')",
        "plt.gcf().canvas",
        "plt.savefig(file, format='pgf')",
        "plt.savefig(file, backend='module://os')",
        "invoke(plt.gcf(), 'savefig', 'a/b.png')",
        "plt.figure(figsize=(200, 200), dpi=1000)",
        "plt.text(1e5, 1e5, 'far'); plt.savefig(file, bbox_inches='tight')",
        "plt.subplots(1000, 1000)",
        "plt.hist([1], 10**9)",
        "plt.bar(np.arange(10**5), 1)",
        "plt.plot([1, 2], '--', lw=1e-9)",
        "plt.title('$' + '{' * 30 + '}' * 30 + '$')",
        "Image.open('a.png')",
        "Image.new('L', (1, 1)).save(file, 'eps')",
        "metrics.get_scorer('f1')",
        "metrics.classification_report([1], [1], digits=10**9)",
    ],
)
def test_no_path_font_tex_or_endless_drawing_reaches_the_trainer(code):
    with pytest.raises(Refusal):
        run(code)


@pytest.mark.parametrize(
    "code",
    [
        "Image.new('RGB', (10**5, 10**5))",
        "metrics.confusion_matrix(np.arange(10**5), np.arange(10**5))",
    ],
)
def test_memory_is_refused_before_it_is_taken(code):
    with pytest.raises(PastLimit, match="compute_memory"):
        run(code)
