"""The exceptions."""


class FlowError(Exception):
    """A companion that cannot run, or a call that its computation does not allow."""


class DuplicateComputationError(FlowError):
    """A computation, or one of its handlers, was registered twice."""


class UnknownComputationError(FlowError):
    """There is no such computation, or it is not a companion's."""


class LayoutError(FlowError):
    """The code does not fit the computation as it is defined in SQL."""


class MessageFailed(BaseException):
    """Ends a call after fail_message.  A handler's "except Exception" must not swallow it."""

    def __init__(self, item: int, reason: str) -> None:
        super().__init__(reason)
        self.item = item
