"""A `fit` that raises gives up its folder and its signal handler, though its frames live on."""

import signal

import pytest

import callbox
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


@pytest.mark.parametrize(
    "place",
    [pytest.param(each, marks=under(name)) for name in PLACES for each in PLACES[name].split()],
)
def test_a_fit_that_raises_lets_go(train, dir, place):
    train(dir, {"backup": {"use": "backup"}}, -signal.SIGTERM, setup="raising", variant=place)
    assert "the run is interrupted" in train.said
    assert callbox.read(dir).condition == "interrupted"
