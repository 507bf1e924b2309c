import json
import os
import textwrap

import pytest

from trainers.launcher import ALL, Launcher

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", RAY_USAGE_STATS_ENABLED="0")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", WANDB_ERROR_REPORTING="false")
os.environ.pop("CALLBOX_POLICY", None)
# `make release-check` runs some tests again under a policy that isolates every plugin.
if policy := os.environ.get("CALLBOX_TEST_POLICY"):
    os.environ["CALLBOX_POLICY"] = policy

# A storage client without credentials asks the cloud's metadata address for some. These keep every
# test on loopback, and away from the developer's own accounts.
for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
    del os.environ[name]
NOWHERE = "http://127.0.0.1:1"
ACCOUNT = dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_ENDPOINT=NOWHERE,
    AWS_EC2_METADATA_DISABLED="true",
    GOOGLE_SERVICE_ACCOUNT_KEY=json.dumps(
        ACCOUNT | {"gcs_base_url": NOWHERE, "disable_oauth": True}
    ),
    WANDB_BASE_URL=NOWHERE,
)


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


@pytest.fixture(scope="session", params=ALL)
def train(request, tmp_path_factory):
    """Trains under each framework in turn."""
    launcher = Launcher(request.param, tmp_path_factory.mktemp("launcher"))
    yield launcher
    launcher.close()


@pytest.fixture
def shower(script):
    """A plugin that shows a picture of one red and one blue pixel, and a text with markup in it."""
    source = """
    class Shower(Plugin):
        def on_epoch_end(self, epoch, logs):
            self.media.image("samples/pair", [[(255, 0, 0), (0, 0, epoch)]])
            self.media.text("note", f"<b>{epoch}</b> ![](x)")
    """
    return script(source, ["metrics"])


@pytest.fixture
def asker(script):
    """A plugin that adds a prediction as a metric, and prints why two questions get no answer."""
    source = """
    from callbox_plugin import AnswerError, Tensor

    class Asker(Plugin):
        def __init__(self, judge):
            self.judge = judge

        def on_epoch_end(self, epoch, logs):
            logs["output"] = self.model.predict(Tensor((1,), [7]))[0][0]
            for ask in (self.judge, self.model.gradient_norms):
                try:
                    ask()
                except AnswerError as error:
                    print(error)
    """
    entry = script(source, ["metrics", "predict", "data"], judge={"$function": "judge"})
    return entry | {"use": str(entry["use"])}
