"""The device that the jobs on torch train on. pytest's `--device` chooses it."""

import os

DEVICE = os.environ.get("CALLBOX_TEST_DEVICE", "cpu")
IS_CPU = DEVICE == "cpu"
BACKEND = "gloo" if IS_CPU else "nccl"


def take_device(job):
    """Gives a job one GPU for each rank, and has them compute the same bits on every launch."""
    if IS_CPU:
        return
    import torch

    # Transformers would spread one process over all the GPUs that it sees.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible[: job.ranks])
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.cuda.set_device(job.rank)
    torch.use_deterministic_algorithms(True, warn_only=True)
    # With `warn_only`, attention would keep its faster kernels, which are not deterministic.
    for kernel in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kernel}_sdp")(False)


def on_device(*tensors):
    return [each.to(DEVICE) for each in tensors]
