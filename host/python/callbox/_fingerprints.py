"""Checking that a load brought back every tensor.

A fingerprint is the tensor's element type and a checksum of its bits, so it is the same on every
device. It is taken of the live tensor and not of the file, since saving may rename or leave out.
"""

from collections.abc import Mapping
from pathlib import Path

from ._errors import ResumeError
from ._log import warn

Fingerprints = Mapping[str, Mapping[str, str]]
"""Each tensor's "type checksum" by its name, under its owner's name, such as "model"."""


def check(saved: Fingerprints, live: Fingerprints, folder: Path) -> None:
    """Raises a ResumeError that names the tensors that differ."""
    wrong, converted = [], []
    for owner in (owner for owner in saved if owner in live):
        for name, then in saved[owner].items():
            now = live[owner].get(name)
            if now is not None and now.split()[0] != then.split()[0]:
                converted.append(f"{name} ({owner})")
            elif now != then:
                wrong.append(f"{name} ({owner})")
    if wrong:
        raise ResumeError(
            f"loading {folder} did not bring back these tensors: {listing(wrong)}; whatever the "
            "checkpoint leaves out, such as a frozen base model, must be the same on each launch"
        )
    if converted:
        warn(
            "these tensors have another type than when they were saved, so the resume is valid "
            f"but not identical: {listing(converted)}"
        )


def listing(names: list[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
