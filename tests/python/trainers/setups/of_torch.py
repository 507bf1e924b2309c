import contextlib
import itertools
import types

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch import nn
from torch.nn.functional import mse_loss
from torch.nn.utils import prune
from torch.optim import SGD, Adam, lr_scheduler, swa_utils
from torch.utils.data import DataLoader, DistributedSampler, WeightedRandomSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from tqdm import tqdm

import callbox.torch

from .. import digest
from ..devices import DEVICE, IS_CPU, on_device
from .data import Augmented, Stream, net, rows, seed


class Bare:
    """What the script would be without callbox."""

    step = 0
    epochs = steps = staticmethod(range)
    batches = staticmethod(iter)

    def iteration_end(self, metrics):
        self.step += 1

    def epoch_end(self, metrics=None):
        pass


def start(job, *parts, **others):
    if not job.plugins:
        return contextlib.nullcontext(Bare())
    return callbox.Run(job.dir, job.plugins, callbox.torch.State(*parts, **others), **job.options)


def parts():
    seed()
    model = net().to(DEVICE)
    return model, Adam(model.parameters(), 0.02)


def loss_on(model, x, y):
    return mse_loss(model(x.to(DEVICE)), y.to(DEVICE))


def learn(job, model, optimizer, batch):
    job.tick()
    optimizer.zero_grad()
    loss = loss_on(model.train(), *batch)
    loss.backward()
    optimizer.step()
    return {"loss": loss}


def validate(model, loader):
    with torch.no_grad():
        return {"val_loss": sum(loss_on(model.eval(), x, y) for x, y in loader)}


def loop(job, make_data, *, each_epoch=None, wrap=lambda data: data, held_out=None, is_part=False):
    model, optimizer = parts()
    data, held_out = make_data(), held_out or DataLoader(rows(8, 2), 4)
    with start(job, model, optimizer, loader=data if is_part else None) as run:
        for epoch in run.epochs(3):
            if each_epoch:
                each_epoch(data, epoch)
            for batch in run.batches(wrap(data)):
                run.iteration_end(learn(job, model, optimizer, batch))
            run.epoch_end(validate(model, held_out))
    return digest(model.state_dict().values())


def own_generator(job):
    generator = torch.Generator().manual_seed(5)
    return loop(job, lambda: DataLoader(Augmented(), 4, shuffle=True, generator=generator))


def generator_seeded_each_epoch(job):
    return loop(
        job,
        lambda: DataLoader(rows(), 4, shuffle=True, generator=torch.Generator()),
        each_epoch=lambda loader, epoch: loader.generator.manual_seed(epoch),
    )


def sampler_with_set_epoch(job):
    return loop(
        job,
        lambda: DataLoader(rows(48), 4, sampler=DistributedSampler(rows(48), 2, 0)),
        each_epoch=lambda loader, epoch: loader.sampler.set_epoch(epoch),
    )


def weighted_sampler_in_a_progress_bar(job):
    sampler = WeightedRandomSampler(range(1, 25), 24, generator=torch.Generator().manual_seed(1))
    return loop(
        job, lambda: DataLoader(rows(), 4, sampler=sampler), wrap=lambda d: tqdm(d, disable=True)
    )


def workers(job):
    return loop(job, lambda: DataLoader(rows(), 3, shuffle=True, num_workers=2))


def augmenting_workers(job):
    return loop(job, lambda: DataLoader(Augmented(), 4, shuffle=True, num_workers=2))


def persistent_workers(job):
    options = {"num_workers": 2, "persistent_workers": True}
    held_out = DataLoader(rows(8, 2), 4, **options)
    return loop(job, lambda: DataLoader(Augmented(), 4, True, **options), held_out=held_out)


def stateful_loader(job):
    class Counted(Augmented):
        def __getitem__(self, index):
            reads.append(index)
            return super().__getitem__(index)

    reads = []
    result = loop(job, lambda: StatefulDataLoader(Counted(), 4, shuffle=True), is_part=True)
    assert len(reads) == 4 * job.ticks, "no batch is read again"
    return result


def stateful_loader_with_workers(job):
    return loop(job, lambda: StatefulDataLoader(rows(), 4, shuffle=True, num_workers=2))


def stateful_loader_with_augmenting_workers(job):
    return loop(job, lambda: StatefulDataLoader(Augmented(), 4, num_workers=1))


def stream(job):
    return loop(job, lambda: DataLoader(Stream(), 4))


def two_loaders_zipped(job):
    def make():
        return [DataLoader(rows(seed=each), 4, shuffle=True) for each in (1, 2)]

    def mixed(loaders):
        return ((one[0] + other[0], one[1]) for one, other in zip(*loaders, strict=True))

    return loop(job, make, wrap=mixed)


def slices_of_one_iterator(job):
    return loop(
        job, lambda: iter(DataLoader(Stream(True), 4)), wrap=lambda d: itertools.islice(d, 5)
    )


def permutation_and_scheduler_at_the_top(job):
    model, optimizer = parts()
    scheduler, (x, y) = lr_scheduler.ExponentialLR(optimizer, 0.5), rows().tensors
    with start(job, model, optimizer, scheduler) as run:
        for epoch in run.epochs(3):
            if epoch:
                scheduler.step()
            for indices in run.batches(torch.randperm(24).split(4)):
                run.iteration_end(learn(job, model, optimizer, (x[indices], y[indices])))
    return digest(model.state_dict().values())


def accumulate(job, reports_each_batch):
    model, optimizer = parts()
    loader = DataLoader(rows(36), 4, shuffle=True)
    with start(job, model, optimizer) as run:
        for _ in run.epochs(3):
            # The last batch of each epoch leaves its gradients to the next.
            for index, (x, y) in enumerate(run.batches(loader)):
                job.tick()
                loss = loss_on(model, x, y)
                loss.backward()
                if index % 2 == 1:
                    optimizer.step()
                    optimizer.zero_grad(set_to_none=reports_each_batch)
                if index % 2 == 1 or reports_each_batch:
                    run.iteration_end({"loss": loss})
            run.epoch_end()
    return digest(model.state_dict().values())


def accumulation_by_batch(job):
    return accumulate(job, True)


def accumulation_by_step(job):
    return accumulate(job, False)


def accelerated(job, **loading):
    model, optimizer = parts()
    accelerator = Accelerator(
        cpu=IS_CPU,
        gradient_accumulation_steps=2,
        dataloader_config=DataLoaderConfiguration(**loading),
    )
    scheduler = lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=20)
    model, optimizer, loader, scheduler = accelerator.prepare(
        model, optimizer, DataLoader(rows(28) if loading else Augmented(28), 4, True), scheduler
    )
    with start(job, model, optimizer, scheduler) as run:
        for _ in run.epochs(3):
            for x, y in run.batches(loader):
                job.tick()
                with accelerator.accumulate(model):
                    loss = loss_on(model, x, y)
                    accelerator.backward(loss)
                    optimizer.step()
                    scheduler.step()
                    optimizer.zero_grad()
                run.iteration_end({"loss": loss})
    return digest(model.state_dict().values())


def accelerate(job):
    return accelerated(job)


def accelerate_seedable(job):
    return accelerated(job, use_seedable_sampler=True)


def accelerate_stateful(job):
    return accelerated(job, use_stateful_dataloader=True, use_seedable_sampler=True)


def scaler_and_average(job):
    model, optimizer = parts()
    scaler = torch.amp.GradScaler(DEVICE, growth_interval=2)
    average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.9))
    warm_up, decay = lr_scheduler.LinearLR(optimizer), lr_scheduler.CosineAnnealingLR(optimizer, 20)
    scheduler = lr_scheduler.SequentialLR(optimizer, [warm_up, decay], [8])
    with start(job, model, optimizer, scheduler, scaler=scaler, average=average) as run:
        for _ in run.epochs(3):
            for x, y in run.batches(DataLoader(rows(), 4, shuffle=True)):
                job.tick()
                with torch.autocast(DEVICE):
                    loss = loss_on(model, x, y)
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                scheduler.step()
                average.update_parameters(model)
                run.iteration_end({"loss": loss})
    return digest(average.state_dict().values()), scaler.get_scale()


def gan(job):
    seed()
    maker, judge = on_device(net(2, 4), nn.utils.parametrizations.spectral_norm(nn.Linear(4, 1)))
    optimizers = [Adam(maker.parameters(), 0.01), Adam(judge.parameters(), 0.04)]
    noise = torch.Generator(DEVICE).manual_seed(3)
    with start(job, maker, optimizers, judge=judge, noise=noise) as run:
        for _ in run.epochs(3):
            for real, _ in run.batches(DataLoader(rows(), 4, shuffle=True)):
                job.tick()
                fake = maker(torch.randn(4, 2, generator=noise, device=DEVICE))
                judge.zero_grad()
                (judge(fake.detach()) - judge(real.to(DEVICE))).tanh().mean().backward()
                optimizers[1].step()
                if run.step % 2:
                    maker.zero_grad()
                    (-judge(fake).tanh().mean()).backward()
                    optimizers[0].step()
                run.iteration_end({})
    return digest([*maker.state_dict().values(), *judge.state_dict().values()])


def thawing_into_a_new_group(job):
    seed()
    model = net().to(DEVICE)
    model[0].requires_grad_(False)
    optimizer = Adam(model[1:].parameters(), 0.02)
    with start(job, model, optimizer) as run:
        for epoch in run.epochs(4):
            if epoch == 1:
                model[0].requires_grad_(True)
                optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.01})
            for batch in run.batches(DataLoader(rows(16), 4, shuffle=True)):
                run.iteration_end(learn(job, model, optimizer, batch))
    return digest(model.state_dict().values())


def pruning(job):
    model, optimizer = parts()
    with start(job, model, optimizer) as run:
        for _ in run.epochs(3):
            prune.l1_unstructured(model[0], "weight", 0.2)
            for batch in run.batches(DataLoader(rows(), 4, shuffle=True)):
                run.iteration_end(learn(job, model, optimizer, batch))
    return digest(model.state_dict().values())


def optimizer_inside_another(job):
    class Sharpness(torch.optim.Optimizer):
        """Like SAM, it shares its groups with an optimizer whose state it does not save."""

        def __init__(self, weights):
            super().__init__(weights, {"lr": 0.05})
            self.inner = SGD(self.param_groups, momentum=0.9)
            self.param_groups = self.inner.param_groups

        def step(self):
            self.inner.step()

    model, _ = parts()
    optimizer = Sharpness(model.parameters())
    with start(job, model, optimizer) as run:
        for _ in run.epochs(3):
            for batch in run.batches(DataLoader(rows(), 4, shuffle=True)):
                run.iteration_end(learn(job, model, optimizer, batch))
    return digest(model.state_dict().values())


def lbfgs_by_steps(job):
    model, _ = parts()
    optimizer, (x, y) = torch.optim.LBFGS(model.parameters(), 0.1, max_iter=2), rows().tensors

    def closure():
        optimizer.zero_grad()
        loss = loss_on(model, x, y)
        loss.backward()
        return loss

    with start(job, model, optimizer) as run:
        for _ in run.steps(10):
            job.tick()
            run.iteration_end({"loss": optimizer.step(closure)})
    return digest(model.state_dict().values())


def steps_over_a_stateful_loader(job):
    model, optimizer = parts()
    loader = StatefulDataLoader(rows(64), 4, shuffle=True)
    with start(job, model, optimizer, loader=loader) as run:
        batches = iter(loader)
        for _ in run.steps(14):
            run.iteration_end(learn(job, model, optimizer, next(batches)))
    return digest(model.state_dict().values())


def sparse_embeddings_and_a_lazy_layer(job):
    seed()
    model = nn.Sequential(nn.EmbeddingBag(9, 4, sparse=True), nn.LazyLinear(1)).to(DEVICE)
    words, (_, y) = torch.randint(9, (24, 3)), rows().tensors
    optimizer = SGD(model.parameters(), 0.1)
    loader = DataLoader(list(zip(words, y, strict=True)), 4, shuffle=True)
    with start(job, model, optimizer) as run:
        for _ in run.epochs(3):
            for batch in run.batches(loader):
                run.iteration_end(learn(job, model, optimizer, batch))
    return digest(model.state_dict().values())


class WideMomentum(torch.optim.Optimizer):
    """Keeps float32 momentum whatever the weights' type, and counts outside its state dict."""

    def __init__(self, weights):
        super().__init__(weights, {"lr": 0.02})
        self.steps = 0

    @torch.no_grad()
    def step(self):
        self.steps += 1
        for weight in self.param_groups[0]["params"]:
            speed = self.state[weight].setdefault("speed", torch.zeros_like(weight).float())
            weight.sub_(speed.mul_(0.9).add_(weight.grad) * 0.02 / self.steps**0.5)


def state_outside_the_state_dicts(job):
    """A bfloat16 model whose last layer trains through master copies, with a loss that adapts."""

    class Centred:
        mean = 0.0

        def __call__(self, output, target):
            self.mean = 0.9 * self.mean + 0.1 * target.mean()
            return mse_loss(output, target - self.mean)

    seed()
    model, centred = net().to(DEVICE, torch.bfloat16), Centred()
    data = DataLoader(rows(), 4, shuffle=True)
    masters = [each.detach().float().requires_grad_() for each in model[-1].parameters()]
    optimizers = [WideMomentum(model[:-1].parameters()), Adam(masters, 0.02)]
    with start(job, model, optimizers, loss=centred) as run:
        for _ in run.epochs(3):
            model[3].p *= 1.5
            for batch in run.batches(data):
                x, y = on_device(*batch)
                job.tick()
                model.zero_grad()
                (loss := centred(model(x.bfloat16()).float(), y)).backward()
                for master, weight in zip(masters, model[-1].parameters(), strict=True):
                    master.grad = weight.grad.float()
                for optimizer in optimizers:
                    optimizer.step()
                for master, weight in zip(masters, model[-1].parameters(), strict=True):
                    weight.data.copy_(master)
                run.iteration_end({"loss": loss})
    return digest([*model.state_dict().values(), *masters]), model[3].p


def counter_on_each_rank(job):
    torch.distributed.init_process_group("gloo")
    model, optimizer = parts()
    tally = types.SimpleNamespace(total=0)
    with start(job, model, optimizer, tally=tally) as run:
        for _ in run.epochs(4):
            job.tick()
            tally.total += job.rank + 1
    return tally.total
