"""`callbox report`"""

import base64
import math
from html.parser import HTMLParser

import callbox
from toy import cli, train

MARKUP = '<script>alert("x")</script><img src=x>'


class Page(HTMLParser):
    def __init__(self, dir, *flags):
        super().__init__()
        self.tags, self.text = [], []
        cli("report", dir, *flags)
        self.feed((dir / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)

    def paths(self, style):
        return [
            each["d"] for _, each in self.tags if style in each.get("class", "") and "d" in each
        ]


def test_shows_the_curve_and_what_happened(dir):
    plugins = {
        "stop": {"use": "early-stop", "patience": 4},
        "backup": {"use": "backup", "every": 3},
        "export": {"use": "export", "every": 2},
    }
    for die_in in (5, None):
        train(dir, plugins, [5, 4, 3, 4, 4, 4, 4, 4], die_in=die_in)
    page = Page(dir)
    (curve,) = page.paths("curve")
    assert curve.count("L") == 6, "each epoch once"
    marks = [text for text in page.text if text.startswith("epoch ")]
    assert [mark[6:] for mark in marks] == [
        "1: exported model-0",
        "2: checkpoint",
        "2: resumed",
        "3: exported model-1",
        "5: exported model-2",
        "5: checkpoint",
        "6: checkpoint",
        "2: best",
        "6: val_loss has not improved on 3 of epoch 2",
    ]
    assert {"early-stop", "peak memory"} <= set(page.text)


def test_names_and_messages_stay_text(dir, script):
    source = f"""
        class Mine(Plugin):
            def on_epoch_end(self, epoch, logs):
                self.note = {MARKUP!r}
                self.stop({MARKUP!r})
        """
    with callbox.Run(dir, {"mine": script(source)}) as run:
        run.epoch_end({MARKUP: 1, "nan": math.nan, "huge": 1.7e308})
        run.epoch_end({MARKUP: 1, "nan": math.inf, "huge": -1.7e308})
    page = Page(dir)
    assert MARKUP in page.text
    assert not [
        tag for tag, each in page.tags if tag in ("script", "img") or {"src", "href"} & set(each)
    ]
    assert not any("NaN" in path or "inf" in path for path in page.paths(""))


def test_a_long_run_makes_a_small_page(dir):
    with callbox.Run(dir, {}) as run:
        for step in range(1, 20_000):
            run.evaluation_end({"loss": 1 / step}, step)
    assert "step" in Page(dir).text
    assert (dir / "report.html").stat().st_size < 30_000


def test_several_runs_are_overlaid_with_the_best_on_top(tmp_path):
    for name, losses in {"a": [3, 2, 2.5], MARKUP[:8]: [3, 1], "c": [math.nan]}.items():
        given = {MARKUP: name, "rate": losses[-1], "seed": 1}
        train(tmp_path / name, {}, losses, hyperparameters=given)
    page = Page(tmp_path)
    assert [curve.count("L") for curve in page.paths("curve")] == [0, 2, 1]
    assert page.text[page.text.index("best run") + 1] == MARKUP[:8]
    table = page.text[page.text.index("condition") : page.text.index("Metrics")]
    table = [cell.strip() for cell in table]
    assert {"best val_loss", "rate", MARKUP, "2.5"} <= set(table) and "seed" not in table
    assert not {"script", "img"} & {tag for tag, _ in page.tags}


def test_the_newest_picture_and_text_are_shown_as_they_are(dir, shower):
    plugins = {"shower": shower, "backup": {"use": "backup", "every": 11}}
    train(dir, plugins, [1.0] * 20, die_in=15)
    train(dir, plugins, [1.0] * 12)
    page = Page(dir)
    [source] = [each["src"] for tag, each in page.tags if tag == "img"]
    picture = dir / "shower/media/samples/pair/epoch-11-step-12.png"
    assert source == f"data:image/png;base64,{base64.b64encode(picture.read_bytes()).decode()}"
    assert "<b>11</b> ![](x)" in page.text
