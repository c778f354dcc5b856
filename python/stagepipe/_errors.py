"""An exception for each kind of error, with the command line's message."""


class Error(RuntimeError):
    """Something failed, and it is not the caller's doing. The base of all others."""


class InvalidError(Error, ValueError):
    """Bad options, a bad model or a bad input."""


class NodeError(InvalidError):
    """A node refused the values that a request led to."""


class UnsupportedError(InvalidError):
    """Well-formed, but not something that stagepipe does."""


class DoesNotFitError(Error):
    """Larger than a budget or a limit. Waiting will not help."""


class UnavailableError(Error):
    """The ranks are lost, and cannot be started again for now."""


class OverloadedError(UnavailableError):
    """The queue is full. Waiting may help."""


class ClosedError(Error):
    """The pipeline is closed, or belongs to the process that this one was forked from."""


class TimedOutError(Error, TimeoutError):
    """The call's own timeout has passed, or a step's."""


# By the numbers of ErrorKind, in stagepipe/error.h.
_BY_KIND: dict[int, type[Error]] = {
    1: InvalidError,
    2: NodeError,
    3: DoesNotFitError,
    4: UnavailableError,
    5: InvalidError,
    6: UnsupportedError,
    7: TimedOutError,
    9: InvalidError,
    10: OverloadedError,
    12: TimedOutError,
    13: ClosedError,
}


def error_for(kind: int, message: str) -> Error:
    return _BY_KIND.get(kind, Error)(message)
