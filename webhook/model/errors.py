"""The root of the errors that users see."""


class PullguardError(Exception):
    """A failure whose message names its cause. Commands print it and exit with status 2."""


class InputError(PullguardError):
    """A file or an argument that cannot be used."""
