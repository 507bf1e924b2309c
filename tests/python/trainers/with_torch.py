import copy

import torch
import torch._dynamo  # An optimizer would import it in every attempt.
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader

import callbox.torch

from . import BATCH, PATIENCE, VAL_X, VAL_Y, X, Y, flat, network, rows
from .devices import BACKEND, DEVICE, on_device


def train(job):
    model = module = network(job).to(DEVICE)
    if job.ranks > 1:
        torch.distributed.init_process_group(BACKEND)
        model = torch.nn.parallel.DistributedDataParallel(module)
        torch.manual_seed(job.rank)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.99**epoch)
    loader = DataLoader(rows(X, Y)[job.rank :: job.ranks], BATCH // job.ranks, shuffle=True)

    def learn(batch):
        optimizer.zero_grad()
        x, y = on_device(batch["x"], batch["labels"])
        loss = mse_loss(model.train()(x), y)
        loss.backward()
        optimizer.step()
        return loss

    def end_epoch():
        scheduler.step()
        x, y = on_device(torch.tensor(VAL_X), torch.tensor(VAL_Y))
        return mse_loss(module.eval()(x), y)

    if job.plugins:
        state = callbox.torch.State(
            model,
            optimizer,
            scheduler,
            example_inputs=torch.ones(2, 10) if job.variant == "program" else None,
        )
        with callbox.Run(job.dir, job.plugins, state, **job.options) as run:
            for epoch in run.epochs(job.epochs):
                for batch in run.batches(loader):
                    run.iteration_end({"loss": learn(batch)})
                    run.write_records({"label": batch["labels"]})
                    if run.batch == 3:
                        job.note(epoch)
                run.epoch_end({"val_loss": end_epoch()})
    else:
        losses, weights = [], []
        while len(losses) <= PATIENCE or min(losses[-PATIENCE:]) == min(losses):
            for batch in loader:
                learn(batch)
            job.note(len(losses))
            losses.append(end_epoch().item())
            weights.append(copy.deepcopy(module.state_dict()))
        module.load_state_dict(weights[losses.index(min(losses))])
    return flat(module.state_dict().values())
