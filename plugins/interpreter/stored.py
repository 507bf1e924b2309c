"""Reads the state as JSON, which is many times faster than taking it apart value by value."""

import json
import struct
from typing import Any

from wit_world.imports import script


def get(name: str) -> Any:
    text = script.state_json(name)
    return text and json.loads(text, object_hook=_untag if '"$' in text else None)


def _untag(entries: dict[str, Any]) -> Any:
    if "$bytes" in entries:
        return bytes.fromhex(entries["$bytes"])
    if "$float" in entries:
        word, _, bits = entries["$float"].partition(":")
        return struct.unpack(">d", bytes.fromhex(bits))[0] if bits else float(word)
    return {key.removeprefix("$"): value for key, value in entries.items()}
