"""The ways in which an operation stops on purpose."""


class InputError(ValueError):
    """The input cannot be processed. The message names the cause and the way out."""


class NoDataError(InputError):
    """Every value that was sampled is missing."""


class Cancelled(Exception):  # noqa: N818
    """The caller asked for the work to stop."""
