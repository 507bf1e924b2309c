"""PEFT's wrapper, which hands on the members of the Transformers model within."""

from ..rules import Kind, Table, call
from .transformers import MODEL_ROWS

TABLE = Table(kinds=[Kind("PeftModel", [*MODEL_ROWS, call("", "get_nb_trainable_parameters")])])
