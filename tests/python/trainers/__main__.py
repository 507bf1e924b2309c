import dataclasses
import gc
import importlib
import json
import multiprocessing
import os
import runpy
import socket
import sys
import time

from . import VAL_Y, Job, candidates, native, tooled
from .devices import take_device
from .setups import classifiers, healing, lent_keras, raising, ranks

replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
module = importlib.import_module(f"trainers.with_{sys.argv[1]}")
setups = importlib.import_module(f"trainers.setups.of_{sys.argv[1]}")
context = multiprocessing.get_context("fork")
# Some frameworks collect garbage as they start. Walking all that was imported above would then
# take longer than the training.
gc.freeze()


def attempt(job, results):
    if job.ranks > 1:
        rank, count = str(job.rank), str(job.ranks)
        os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=count, LOCAL_WORLD_SIZE=count)
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(job.port), GROUP_RANK="0")
    if job.negates_validation:
        VAL_Y[:] = -VAL_Y
    try:
        take_device(job)
        if job.programs:
            program = runpy.run_path(job.programs)[sys.argv[1]]
            results.send({"result": program(job.dir, job.tick), "ticks": job.ticks})
        elif job.setup == "classifier":
            results.send({"result": classifiers.train(sys.argv[1], job), "ticks": job.ticks})
        elif job.setup in ("candidates", "candidate", "stages"):
            results.send({"result": candidates.run(sys.argv[1], job), "ticks": job.ticks})
        elif job.setup == "healing":
            results.send({"weights": getattr(healing, sys.argv[1])(job)})
        elif job.setup == "lend_keras":
            results.send({"result": lent_keras.lend_keras(job)})
        elif job.setup == "raising":
            raising.train(sys.argv[1], module, job)
        elif job.setup.startswith("ranks."):
            setup = getattr(ranks, job.setup.removeprefix("ranks."))
            results.send({"result": setup(job), "ticks": job.ticks})
        elif job.setup.endswith("_with_tools"):
            results.send({"result": getattr(tooled, job.setup)(job), "ticks": job.ticks})
        elif job.setup:
            setup = getattr(setups, job.setup, None) or getattr(native, job.setup)
            results.send({"result": setup(job), "ticks": job.ticks})
        else:
            results.send({"weights": module.train(job), "trained": job.trained})
    except Exception as error:
        results.send({"error": f"{type(error).__name__}: {error}", "trained": job.trained})
        raise


while line := sys.stdin.readline().strip():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = Job(**json.loads(line), port=probe.getsockname()[1])
    pipes = [context.Pipe(duplex=False) for _ in range(job.ranks)]
    children = [
        context.Process(target=attempt, args=(dataclasses.replace(job, rank=rank), pipes[rank][1]))
        for rank in range(job.ranks)
    ]
    for child in children:
        child.start()
    deadline = time.monotonic() + 240
    while any(child.is_alive() for child in children) and time.monotonic() < deadline:
        if any(child.exitcode == -9 for child in children):
            break
        time.sleep(0.01)
    outcomes = []
    for child, (results, _) in zip(children, pipes, strict=True):
        child.kill()
        child.join()
        outcomes.append({"exit": child.exitcode, **(results.recv() if results.poll() else {})})
    print(json.dumps(outcomes), file=replies, flush=True)
