"""Faults that are not in a spec or in a call's arguments."""


class NpugenError(RuntimeError):
    """A fault whose message tells the user what happened and what to do."""


class LoadError(NpugenError):
    """A build is missing, damaged, or not for this machine or this release."""
