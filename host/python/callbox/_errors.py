"""What callbox raises."""


class Error(Exception):
    """The base of every error that callbox raises."""


class ConfigError(Error, ValueError):
    """The config, a policy, or a plugin's file or settings are wrong."""


class PluginError(Error):
    """A plugin failed. The run can be resumed from its last checkpoint."""

    plugin: str
    """The plugin's name in the config."""
    hook: str
    """The function that was running."""
    limit: str | None
    """The key of the limit that it went past, if it did."""


class TrainerError(Error):
    """The trainer raised an exception, which is the `__cause__`."""


class ResumeError(Error):
    """The folder holds a run that cannot be resumed, or none where one is needed."""


class InUseError(Error):
    """Another process has the run folder."""


class RankError(Error):
    """Another of the processes that train together failed."""


class DataError(Error, ValueError):
    """Records cannot be written as they are."""


class UsageError(Error):
    """A call came at the wrong time, or with a wrong argument."""


class StorageError(Error, OSError):
    """The file system or an object store refused."""
