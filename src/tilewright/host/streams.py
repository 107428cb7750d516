"""Turn async tokens into streams and events, each of which is destroyed exactly once.

A token's stream holds no later work until the token's last use, which takes it over or destroys it.
Earlier uses wait for it through an event.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from tilewright.host.runtime_calls import FunctionBuilder


class Streams:
    def __init__(self, code: FunctionBuilder) -> None:
        self.code = code
        self.streams: dict[SSAValue, SSAValue] = {}
        self.uses_left: dict[SSAValue, int] = {}

    def define(self, token: SSAValue, stream: SSAValue) -> None:
        self.streams[token], self.uses_left[token] = stream, sum(1 for _ in token.uses)
        self._destroy_if_unused(token)

    def after(self, token: SSAValue) -> SSAValue:
        """A stream for work that starts when the token completes."""
        return self.streams[token] if self.uses_left[token] == 1 else self.join([token])

    def join(self, tokens: Sequence[SSAValue]) -> SSAValue:
        """A new stream that waits for all the tokens."""
        events = [self._event(token) for token in tokens]
        (stream,) = self.code.call("mgpuStreamCreate").results
        for event in events:
            self.code.call("mgpuStreamWaitEvent", stream, event)
            self.code.call("mgpuEventDestroy", event)
        for token in tokens:
            self._release(token)
        return stream

    def synchronize(self, tokens: Sequence[SSAValue]) -> None:
        for token in tokens:
            self.code.call("mgpuStreamSynchronize", self.streams[token])
            self._release(token)

    def _event(self, token: SSAValue) -> SSAValue:
        (event,) = self.code.call("mgpuEventCreate").results
        self.code.call("mgpuEventRecord", event, self.streams[token])
        return event

    def _release(self, token: SSAValue) -> None:
        self.uses_left[token] -= 1
        self._destroy_if_unused(token)

    def _destroy_if_unused(self, token: SSAValue) -> None:
        if not self.uses_left[token]:
            self.code.call("mgpuStreamDestroy", self.streams[token])
