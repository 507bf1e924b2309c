"""The candidates of a search under each framework.

Each module's `fit(job, **changes)` trains one, with no seed unless it is given one. `OTHERS` has
the changes that make another fit, and `SAME` those that do not.
"""

import contextlib
import dataclasses
import importlib

from .. import X

EDITED = X.copy()
EDITED[77, 3] += 1


class Opened(Exception):
    pass


def run(framework, job):
    module = importlib.import_module(f"{__name__}.of_{framework}")
    if job.setup == "candidate":
        changes = {**module.OTHERS, **module.SAME, "": {}}[job.variant]
        return module.fit(job, **{**changes, **job.changes})
    if job.setup == "stages":
        return module.stages(job)
    groups = {"others": {"": {}, **module.OTHERS}, "same": {"": {}, **module.SAME}}
    return {
        group: {label: _name(module, job, changes) for label, changes in candidates.items()}
        for group, candidates in groups.items()
    }


def _name(module, job, changes):
    """Opens the run and goes no further, so that no fit finishes and none gets a number."""

    def opened(run):
        names.append(run.dir.name)
        run.abandon()
        raise Opened

    names = []
    with contextlib.suppress(Opened):
        module.fit(dataclasses.replace(job, opened=opened), **changes)
    return names[0]


def callbacks(job, kind):
    class Watched(kind):
        def open_attempt(self, trainer):
            attempt = super().open_attempt(trainer)
            job.opened(attempt)
            return attempt

    return job.callbacks(Watched)
