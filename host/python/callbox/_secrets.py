"""The host's rule for what is a secret, for the values that never pass through the host."""

from . import _native


def without_secrets(name: str, text: str) -> str | None:
    """`text` with the secrets in it masked, or None if all of it is one. `name` may be a path."""
    # The host takes only valid Unicode, and a file's name need not be that.
    name, valid = (each.encode(errors="replace").decode() for each in (name, text))
    masked = _native.without_secrets(name, valid)
    return text if masked == valid else masked


def is_secret(name: str, value: object) -> bool:
    return isinstance(value, str) and without_secrets(name, value) is None
