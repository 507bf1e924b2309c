"""TensorBoard's own loaders read what the plugin writes."""

import io

import numpy
import pytest
from PIL import Image
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.util.tensor_util import make_ndarray

import callbox
from toy import Toy, train

PLUGINS = {"board": {"use": "tensorboard"}, "backup": {"use": "backup", "every": 3}}


def scalars(loader, tag):
    loader.Reload()
    if hasattr(loader, "Scalars"):
        return [(event.step, event.value) for event in loader.Scalars(tag)]
    return [(event.step, make_ndarray(event.tensor_proto).item()) for event in loader.Tensors(tag)]


@pytest.mark.parametrize("module", [event_accumulator, plugin_event_accumulator])
def test_no_curve_doubles_back_after_a_resume(dir, module):
    train(dir, PLUGINS, [9, 8, 7, 6, 5, 4], die_in=5)
    watching = module.EventAccumulator(str(dir / "board/validation"))
    assert scalars(watching, "loss") == list(enumerate([9, 8, 7, 6, 5]))
    train(dir, PLUGINS, [9, 8, 7, 2, 1, 0])
    for loader in (watching, module.EventAccumulator(str(dir / "board/validation"))):
        assert scalars(loader, "loss") == list(enumerate([9, 8, 7, 2, 1, 0]))


def test_steps_and_histograms_show_while_training(dir):
    weights = numpy.random.default_rng(0).normal(size=(20, 50))
    trainer = Toy()
    trainer.collect = lambda name, rows: {"dense/kernel": weights} if name == "weights" else None
    plugins = {"board": {"use": "tensorboard", "every_steps": 2, "histogram_every": 1}}
    with callbox.Run(dir, plugins, trainer) as run:
        for step in range(1, 6):
            run.iteration_end({"loss": step})
        run.epoch_end({"loss": 3, "val_loss": 4})
        training, validation = (
            event_accumulator.EventAccumulator(str(dir / "board" / name))
            for name in ("train", "validation")
        )
        assert scalars(training, "batch/loss") == [(2, 2), (4, 4)]
        assert (scalars(training, "loss"), scalars(validation, "loss")) == ([(5, 3)], [(5, 4)])
        histogram = training.Histograms("dense/kernel")[0].histogram_value
    assert (histogram.min, histogram.max, histogram.num) == (weights.min(), weights.max(), 1000)
    assert sum(histogram.bucket) == 1000 and histogram.sum == pytest.approx(weights.sum())


def test_thousands_of_metrics_fit_in_a_hook(dir):
    metrics = {f"val_m{index}": index for index in range(30_000)} | {"val/m7": 0.5}
    plugins = {"board": {"use": "tensorboard", "every_steps": 1}}
    with callbox.Run(dir, plugins) as run:
        run.evaluation_end(metrics, 1)
        run.epoch_end(metrics)
    loader = event_accumulator.EventAccumulator(str(dir / "board/validation"))
    # Two names that differ only in their prefix keep it.
    assert [scalars(loader, tag) for tag in ("m8", "val_m7")] == [[(1, 8)], [(1, 7)]]


def test_pictures_and_texts_show(dir, shower):
    train(dir, PLUGINS | {"shower": shower}, [3, 2])
    loader = event_accumulator.EventAccumulator(str(dir / "board/train")).Reload()
    last = loader.Images("samples/pair")[-1]
    pixels = numpy.asarray(Image.open(io.BytesIO(last.encoded_image_string))).tolist()
    assert (last.step, last.width, last.height, pixels) == (1, 2, 1, [[[255, 0, 0], [0, 0, 1]]])
    assert list(loader.PluginTagToContent("text")) == ["note"]
    page = markdown_to_safe_html(make_ndarray(loader.Tensors("note")[-1].tensor_proto).item())
    assert page == "<pre><code>&lt;b&gt;1&lt;/b&gt; ![](x)\n</code></pre>"
