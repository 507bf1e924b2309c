import os
import textwrap

import pytest

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", RAY_USAGE_STATS_ENABLED="0")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", WANDB_ERROR_REPORTING="false")
os.environ.pop("CALLBOX_POLICY", None)


def pytest_collection_modifyitems(items):
    def applies(item):
        marker = item.get_closest_marker("under")
        return not marker or item.callspec.params["train"] in marker.args[0]

    items[:] = filter(applies, items)


@pytest.fixture
def dir(tmp_path):
    """A run folder that does not exist yet."""
    return tmp_path / "run"


@pytest.fixture
def script(tmp_path):
    """Writes a Python plugin, and returns its entry for a config."""

    def write(source, grant=(), sandbox=None, **settings):
        path = tmp_path / "mine.py"
        path.write_text("from callbox_plugin import Plugin\n" + textwrap.dedent(source))
        return {"use": path, "sandbox": {"grant": list(grant), **(sandbox or {})}, **settings}

    return write
