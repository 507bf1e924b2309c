"""The garbage collector of the trainer's process, which callbacks run to free a device's memory."""

from ..rules import Table, call

TABLE = Table(names=[call("gc", "collect", "compute")])
