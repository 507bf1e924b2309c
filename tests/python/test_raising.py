"""A `fit` that raises gives up its folder and its signal handler, though its frames live on."""

import signal

import pytest

import callbox
from test_failure import MOURNER, heard
from toy import ROOT
from trainers.launcher import under

PLACES = {
    "keras": "callback data validation",
    "keras-jax": "data",
    "keras-torch": "data step",
    "xgboost": "callback objective metric",
    "lightgbm": "callback start objective metric",
    "lightning": "callback",
    "transformers": "callback",
    "sklearn": "callback",
}
FROM_DATA = ["ValueError", "InvalidArgumentError"]


@pytest.mark.parametrize(
    "place",
    [pytest.param(each, marks=under(name)) for name in PLACES for each in PLACES[name].split()],
)
def test_a_fit_that_raises_lets_go(train, dir, script, place):
    plugins = {"backup": {"use": "backup"}, "mourner": script(MOURNER)}
    train(dir, plugins, -signal.SIGTERM, setup="raising", variant=place)
    # Under Keras on torch, no code of callbox's is on the stack of a step that raises. TensorFlow
    # raises an error of its own for one in its input pipeline.
    errors = {"step": ["Exception"], "data": FROM_DATA, "validation": FROM_DATA}
    assert heard(dir, "mourner").strip() in errors.get(place, ["ValueError"])
    assert "the run is interrupted" in train.said
    assert callbox.read(dir).condition == "interrupted"


@under("keras", "keras-jax", "lightning", "torch", "transformers")
def test_a_fit_that_is_interrupted_goes_on_with_the_same_objects(train, dir):
    programs = ROOT / "tests/python/trainers/interrupted.py"
    straight, interrupted = train(dir, None, programs=programs)["result"]
    assert interrupted == straight
    assert train.said.count("callbox: resumed") == 2 and "callbox: warning" not in train.said
