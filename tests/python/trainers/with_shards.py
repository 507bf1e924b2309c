"""Sharded training has only set-ups. This imports what each attempt would otherwise import anew."""

import torch._dynamo
import torch.distributed.checkpoint
import torch.distributed.fsdp
import torch.distributed.optim
import torch.distributed.tensor.parallel  # noqa: F401
