"""The helpers that Lightning's own callbacks use, and that users' callbacks borrow."""

from ..rules import Table

TABLE = Table(sources="lightning_utilities.apply_to_collection lightning_utilities.core.apply_func")
