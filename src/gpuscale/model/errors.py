"""The two ways a command can fail, told apart by who is at fault."""


class InputError(Exception):
    """A file, flag or object cannot be used. The message names the file, object and field."""


class ClusterError(Exception):
    """The cluster or the cloud failed."""
