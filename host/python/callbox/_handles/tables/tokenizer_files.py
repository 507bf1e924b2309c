"""A tokenizer's `save_pretrained`. The plugin names no path: the files go to it as bytes, or into a
folder that the trainer is writing anyway."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._secrets import is_secret
from ..rules import Refused, call
from .checkpoint_folder import folder_for_a_save

if TYPE_CHECKING:
    from ..session import Session


def _files(session: Session, tokenizer: Any) -> dict[str, bytes]:
    session.budget.allow_model_time()
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        found = (each for each in Path(folder).rglob("*") if each.is_file())
        files = {each.relative_to(folder).as_posix(): each.read_bytes() for each in found}
    # The config has whatever the tokenizer was made with.
    for name, value in json.loads(files.get("tokenizer_config.json", "{}")).items():
        if _holds_secret(name, value):
            raise Refused(f"the tokenizer's `{name}` is a secret, so its files are withheld")
    return files


def _holds_secret(name: str, value: object) -> bool:
    # An entry with `content` describes a token, whose text the plugin can read anyway.
    if isinstance(value, dict) and "content" not in value and not name.endswith("_tokens"):
        return any(_holds_secret(key, each) for key, each in value.items())
    return is_secret(name, value)


def _save_beside_model(session: Session, tokenizer: Any, name: str) -> None:
    session.offer.add_to_save(str(name), tokenizer.save_pretrained)


def _save_in_checkpoint(session: Session, tokenizer: Any, name: str) -> None:
    folder = session.offer.roots(session.name).get("checkpoint")
    if folder is None:
        raise Refused("the Trainer's checkpoint can be written to only in `on_save`")
    tokenizer.save_pretrained(folder_for_a_save(session, folder.value, name, "tokenizer"))  # type: ignore[attr-defined]


ROWS = [
    call("", "files", "compute", run=_files),
    call("", "save_beside_model", "models", run=_save_beside_model, is_output=True),
    call("", "save_in_checkpoint", "models", run=_save_in_checkpoint),
]
