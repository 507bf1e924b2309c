"""examples/service, with three tenants side by side."""

import json
import shutil
import signal
import subprocess
import sys

import callbox
from toy import ROOT, finish, tree, wait_for

HOOKS = {
    "good": """
        print("epoch", epoch, file=open("seen", "a"), flush=True)
        logs["gap"] = logs["val_loss"] - self.target
        if logs["gap"] < 0:
            self.stop("good enough")""",
    "greedy": """
        print("taking more")
        self.files.append("hoard", bytes(4_000_000))""",
    "broken": """
        print("dividing")
        1 / (2 - epoch)""",
    "ambitious": """
        pass
    grants = ["weights"]""",
}


def test_a_good_a_greedy_and_a_broken_tenant_are_killed_and_go_on(tmp_path):
    service = shutil.copytree(ROOT / "examples/service", tmp_path / "service") / "service.py"
    runs, jobs = service.parent / "runs", ["good", "greedy", "broken"]
    assert len(service.read_text().splitlines()) < 100

    def ask(*arguments):
        pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen([sys.executable, service, *arguments], text=True, **pipes)

    def submit(job):
        (source := tmp_path / f"{job}.py").write_text(
            "from callbox_plugin import Plugin\nclass Theirs(Plugin):\n"
            "    def __init__(self, target, **others): self.target = target\n"
            f"    def on_epoch_end(self, epoch, logs):{HOOKS[job]}"
        )
        settings = {"target": 0.01, "output_dir": str(runs / "good"), "sandbox": {"disk": "1TB"}}
        (file := tmp_path / f"{job}.json").write_text(json.dumps(settings))
        return ask("submit", job, source, file)

    for submission in map(submit, jobs):
        finish(submission)
    assert json.loads(finish(submit("ambitious"), code=1)[0])["error"]["needs"] == ["weights"]

    def kill_in(epoch, how):
        training = {job: ask("train", job) for job in jobs}
        processes = list(training.values())

        def are_all_killed():
            for job, process in list(training.items()):
                metrics = runs / job / ".callbox/metrics.jsonl"
                assert process.poll() is None, process.communicate()
                if metrics.exists() and f'"epoch":{epoch},' in metrics.read_text():
                    training.pop(job).send_signal(how)
            return not training

        wait_for(are_all_killed)
        for process in processes:
            finish(process, code=-how)

    kill_in(5, signal.SIGKILL)
    kill_in(12, signal.SIGTERM)
    for training in [ask("train", job) for job in jobs]:
        finish(training)

    good, greedy, broken = (finish(ask("show", job))[0] for job in jobs)
    # The loss is 9 * 0.81 ** (epoch + 1), which falls below the target in epoch 32.
    assert "finished at epoch 33" in good and "it asks to stop: good enough" in good
    assert (runs / "good/tenant/seen").read_text() == "".join(f"epoch {n}\n" for n in range(33))
    assert "finished at epoch 40" in greedy and "past its `disk` limit of 10.0 MiB" in greedy
    assert sum(map(len, tree(runs / "greedy", skip=None).values())) < 10 << 20
    assert "finished at epoch 40" in broken and "[tenant] dividing" in broken
    assert "ZeroDivisionError" in broken and "taking more" not in broken + good
    assert [len(callbox.read(runs / job).checkpoints) for job in jobs] == [2, 2, 2]
