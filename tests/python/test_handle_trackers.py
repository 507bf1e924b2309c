"""A plugin that logs to the script's own W&B and MLflow runs, and one that evaluates too much."""

import mlflow
import numpy as np
import pytest
import torch
import wandb

from callbox._handles.rules import PastLimit
from callbox_plugin._handles import Refusal, invoke
from lending import Lending, disconnect
from trainers.tooled import adapted_trainer

pytestmark = [pytest.mark.slow, pytest.mark.needs("transformers")]


@pytest.fixture(autouse=True)
def apart(monkeypatch, tmp_path):
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/m.db")
    monkeypatch.chdir(tmp_path)
    yield
    disconnect()


def run(code, roots=None, grants="compute tracker", **limits):
    lending = Lending(roots or {}, grants, **limits)
    with lending.hook() as real:
        paths = {"wandb": "wandb", "mlflow": "mlflow", "plt": "matplotlib.pyplot", "torch": "torch"}
        names = {name: lending.library(path) for name, path in paths.items()}
        exec(code, names := names | {"np": np, "real": real, "invoke": invoke})
    return names.get("result")


def test_wandb(tmp_path):
    with wandb.init(mode="offline") as opened:
        code = """
table = wandb.Table(columns=["text", "picture"])
table.add_data("a", wandb.Image(np.eye(4) * 255, caption="eye"))
wandb.log({"loss": torch.tensor(0.5), "table": table}, step=3)
wandb.summary.update({"best": 2})
result = wandb.run.id
"""
        assert run(code) == opened.id
        opened.log({}, commit=True)
        assert (opened.summary["loss"], opened.summary["best"]) == (0.5, 2)
        assert opened.summary["table"]["nrows"] == 1
        for code in ["wandb.Image('a.png')", "wandb.log({'../a': 1})", "wandb.run.save('a')"]:
            with pytest.raises(Refusal):
                run(code)
        with pytest.raises(PermissionError, match="metrics"):
            run("wandb.log({'a': 1})", grants="compute")
    wandb.teardown()


def test_mlflow(tmp_path):
    with pytest.raises(Refusal, match="must start an MLflow run"):
        run("mlflow.log_metric('a', 1)")
    with mlflow.start_run() as started:
        code = """
mlflow.log_metric("loss", torch.tensor(0.5), step=3), mlflow.log_metrics({"a/b": np.float32(2)})
mlflow.log_param("phase", "late"), mlflow.log_figure(plt.figure(figsize=(1, 1)), "plots/a.png")
result = mlflow.active_run().info.run_id
"""
        assert run(code) == started.info.run_id
        client = mlflow.MlflowClient()
        for code in [
            "mlflow.log_figure(plt.figure(), 'model/requirements.txt')",
            "mlflow.log_figure(plt.figure(), '../a.png')",
            "real.client.log_metric('another run', 'a', 1)",
            "mlflow.log_artifact('a')",
        ]:
            with pytest.raises(Refusal):
                run(code, {"client": client})
    data = client.get_run(started.info.run_id).data
    assert (data.metrics, data.params) == ({"loss": 0.5, "a/b": 2}, {"phase": "late"})
    assert [each.path for each in client.list_artifacts(started.info.run_id, "plots")] == [
        "plots/a.png"
    ]


def test_an_evaluation_keeps_to_the_limits_and_to_the_wall(tmp_path):
    trainer, tokenizer = adapted_trainer(tmp_path)
    roots, grants = {"trainer": trainer, "tokenizer": tokenizer}, "compute predict samples"
    many = "real.trainer.eval_dataset.select([0] * 2000)"
    limit = {"compute_memory": 400_000}
    run(f"real.trainer.evaluate({many.replace('2000', '200')})", roots, grants, **limit)
    with pytest.raises(PastLimit, match="compute_memory"):
        run(f"real.trainer.predict({many})", roots, grants, **limit)
    assert "prediction_step" not in vars(trainer)

    trainer.model.train()
    (adapter, *_) = (each for each in trainer.model.parameters() if each.requires_grad)
    adapter.requires_grad_(False)
    run("real.trainer.model.disable_adapter().__enter__()", roots, grants)
    assert trainer.model.get_model_status().enabled is True and not adapter.requires_grad

    seen = torch.zeros(())
    trainer.model.register_forward_pre_hook(lambda *_: seen.add_(1) is None or None)
    with pytest.raises(PermissionError, match="weights"):
        run("real.trainer.evaluate()", roots, grants)
    assert seen == 0 and trainer.model.training

    tokenizer.init_kwargs["token"] = "hunter2"
    with pytest.raises(Refusal, match="is a secret"):
        run("invoke(real.tokenizer, 'files')", roots, grants)
