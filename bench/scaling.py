"""Ten times as much of something, against itself."""

from functools import partial

import callbox
from measure import LINEAR, MEMORY, interleave, scratch, seconds, slower


def work(steps: int = 20_000, plugins: int = 1, metrics: int = 1, runs: int = 1) -> float:
    values = {f"metric_{index}": 0.5 for index in range(1, metrics)} | {"loss": 0.5}
    config = {f"p{index}": {"use": "guard", "non_finite": "loss"} for index in range(plugins)}

    def train() -> None:
        opened = [callbox.Run(root / str(index), config) for index in range(runs)]
        for _ in range(steps):
            for run in opened:
                run.iteration_end(values)
        for run in opened:
            run.train_end()

    with scratch(MEMORY) as root:
        return seconds(train)


def mean_of_ten(**size: int) -> float:
    """As long as the large side takes, so that a busy spell is as likely to fall on either."""
    return sum(work(**size) for _ in range(10)) / 10


for name, count in {"steps": 100_000, "plugins": 3, "metrics": 30, "runs": 3}.items():
    sides = partial(work, **{name: 10 * count}), partial(mean_of_ten, **{name: count})
    many, few = interleave(9, *sides)
    slower(f"{10 * count:,} {name}", many, f"{count:,} {name}", few, LINEAR)
