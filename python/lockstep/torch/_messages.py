"""PyTorch's isend and irecv, on a Group whose send waits for its receive.

A message is only noted when it is posted. All that have been noted travel together, at the rank's
next wait or collective. So it does not matter in which order a rank posts them.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import zip_longest

import torch

from lockstep._core import Group, labelled
from lockstep.torch._call import Call, Mark


@dataclass
class Message:
    tensor: torch.Tensor
    peer: int  # A world rank.
    label: str  # Its tag and its process group, which the two ends compare.
    is_send: bool
    failure: BaseException | None = None
    # On a GPU: where its stream was when it was posted, and later where it has arrived.
    mark: Mark | None = None

    def mark_here(self) -> None:
        if self.tensor.is_cuda:
            self.mark = Mark(self.tensor.device)

    def move_to_current_stream(self) -> None:
        """It may have been posted on another one."""
        if self.mark is not None:
            self.mark.wait()
            self.tensor.record_stream(torch.cuda.current_stream(self.tensor.device))


class Messages:
    def __init__(self, world: Group) -> None:
        self._world = world
        self.posted: list[Message] = []

    def exchange(self) -> None:
        """Returns when all posted messages have arrived."""
        posted, self.posted = self.posted, []
        try:
            for together in self._schedule(posted):
                sends = [message for message in together if message.is_send]
                receives = [message for message in together if not message.is_send]
                for send, receive in zip_longest(sends, receives):
                    self._pass(send, receive)
        except BaseException as error:
            for message in posted:
                message.failure = error
            raise

    def _schedule(self, posted: list[Message]) -> list[list[Message]]:
        """A rank can send one message and receive one at a time. With more, it takes peer by peer.

        No circle of waiting ranks can form, since all take their pairs in one order. In this one,
        a ring's pairs fall into two halves, and those of a half need not wait for each other.
        """
        if len(posted) == 2 and posted[0].is_send != posted[1].is_send:
            return [posted]
        by_pair = defaultdict(list)
        for message in posted:
            low, high = sorted((self._world.rank, message.peer))
            by_pair[high - low, low // max(high - low, 1) % 2, low].append(message)
        return [by_pair[pair] for pair in sorted(by_pair)]

    def _pass(self, send: Message | None, receive: Message | None) -> None:
        call, halves = Call([]), [message for message in (send, receive) if message]
        for message in halves:
            message.move_to_current_stream()
        world = labelled(self._world, send.label if send else "", receive.label if receive else "")
        outgoing = (call.reads(send.tensor), send.peer) if send else ()
        incoming = (call.writes(receive.tensor), receive.peer) if receive else ()
        method = world.send_recv if send and receive else world.send if send else world.recv
        call.run(method, *outgoing, *incoming)
        for message in halves:
            message.mark_here()


class Posted(Call):
    """The Work of one message. To ask whether it has arrived is to wait for the other rank."""

    def __init__(self, message: Message, messages: Messages, source: int) -> None:
        super().__init__([message.tensor])
        self._message, self._messages, self._source = message, messages, source
        self._note_device_of(message.tensor)
        message.mark_here()
        messages.posted.append(message)

    def _exchange(self) -> None:
        if any(message is self._message for message in self._messages.posted):
            self._messages.exchange()
        if self._message.failure is not None:
            raise self._message.failure
        self._ends = [self._message.mark] if self._message.mark else []

    def _await_ends(self) -> None:
        self._exchange()
        super()._await_ends()

    def is_completed(self) -> bool:
        self._exchange()
        return super().is_completed()

    def _source_rank(self) -> int:
        return self._source
