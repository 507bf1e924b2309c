"""callbox's own classes."""

from ..rules import Kind, Table

TABLE = Table(kinds=[Kind("Function", is_lasting=True)])
