"""What the adapters for boosted trees share."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy

from ._attempt import Attempt
from ._description import Fit
from ._errors import ResumeError
from ._read import read


def booster_fit(
    framework: str,
    kind: str,
    shape: Sequence[int],
    labels: Any,
    *,
    hyperparameters: Mapping[str, object],
    details: Mapping[str, object],
    extent: Mapping[str, object],
    first_round: int | None,
) -> Fit:
    """The training data is among the hyperparameters too, where people can read what it was."""
    labels = numpy.asarray([] if labels is None else labels, numpy.float32)
    data = f"{shape[0]} rows, labels {zlib.crc32(labels.tobytes()):08x}"
    return Fit(
        framework=framework,
        structure=f"{kind} on {shape[1]} features",
        hyperparameters={**hyperparameters, "training data": data},
        details=details,
        extent=extent,
        rate_is_scheduled=details["schedule"] is not None,
        first_epoch=first_round,
        boosting=True,
        declares_directions=True,
    )


def callback_roots(callbacks: Iterable[object]) -> dict[str, object]:
    """The callbacks of the user's own. Most fits have none, and then import nothing for them."""
    known = ("builtins", "callbox", "functools", "lightgbm", "xgboost")
    if not (own := [c for c in callbacks if type(c).__module__.partition(".")[0] not in known]):
        return {}
    from ._extra import by_class

    return by_class(own)


def importance_shares(kinds: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Each feature's share of each kind of importance, under SageMaker Debugger's names."""
    shares = {}
    for kind, scores in kinds.items():
        total = sum(numpy.sum(score) for score in scores.values()) or 1
        for feature, score in scores.items():
            shares[f"feature_importance/{kind}/{feature}"] = numpy.sum(score) / total
    return shares


def refuse_more_rounds(run: Attempt, rounds: int) -> None:
    """A search over the number of rounds would otherwise get the larger model for the smaller."""
    if run.resumed_from and run.epoch > rounds:
        run.abandon()
        raise ResumeError(
            f"{run.dir} holds a model of {run.epoch} rounds, not {rounds}; put `{{fit}}` in `dir` "
            'for a folder for each fit, or set `resume` to "never"'
        )


def refuse_other_categories(changed: Sequence[str]) -> None:
    """Trees know a category by its number, so the old ones would misread the rows."""
    if changed:
        raise ResumeError(
            f"the categories of {', '.join(changed)} are not those of the checkpoint, or are in "
            "another order; list them in a fixed order, such as a sorted one, or set `resume` to "
            '"never"'
        )


def add_to_history(history: dict[str, Any], run: Attempt) -> None:
    """Puts the metrics that plugins have added in a framework's record of its evaluations.

    It waits for the end, because the frameworks' own early stopping watches the last metric there.
    A name such as `val-f1` goes under that data set, and any other under "plugins".
    """
    if not run.may_add_metrics:
        return
    known = {f"{data}-{metric}" for data, metrics in history.items() for metric in metrics}
    for name, values in read(run.dir).metrics.items():
        if name not in known | {"epoch", "step"}:
            data = next((each for each in history if name.startswith(f"{each}-")), "plugins")
            history.setdefault(data, {})[name.removeprefix(f"{data}-")] = list(values)


def not_known_exact(
    params: Mapping[str, Any], any_value: str, some_values: Mapping[str, str]
) -> list[str]:
    """The settings, as "name=value", that are not among those known to resume exactly.

    Args:
        any_value: The names, between spaces, of the settings that never matter.
        some_values: For other settings, the values that are exact, in lower case between spaces.
    """
    return [
        f"{name}={value}"
        for name, value in params.items()
        if value is not None and name not in any_value.split()
        if _word(value) not in some_values.get(name, "").split()
    ]


def _word(value: object) -> str:
    """The same for 1, 1.0, "1" and True."""
    text = {"true": "1", "false": "0"}.get(str(value).lower(), str(value).lower())
    return text.removesuffix(".0")
