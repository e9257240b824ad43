"""PyTorch's isend and irecv, on a Group whose send waits for its receive.

A message is only noted when it is posted. All that have been noted travel together, at the rank's
next wait or collective. So it does not matter in which order a rank posts them.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from itertools import zip_longest

import torch

from lockstep._core import Group
from lockstep._error import Error
from lockstep.torch._call import Call

_TAG_BYTES = 8


@dataclass
class Message:
    tensor: torch.Tensor
    peer: int  # A world rank.
    tag: int
    is_send: bool
    failure: BaseException | None = None

    def _tag_bytes(self) -> torch.Tensor:
        return torch.tensor([self.tag], device=self.tensor.device).view(torch.uint8)

    def pack(self) -> torch.Tensor:
        """What travels. A tag goes behind the tensor's bytes, so that the receiver can check it."""
        if self.tag == 0:
            return self.tensor
        values = self.tensor.detach().resolve_conj().contiguous().view(-1)
        return torch.cat([values.view(torch.uint8), self._tag_bytes()])

    def unpack(self, packed: torch.Tensor) -> None:
        if self.tag == 0:
            return
        sent_tag = int(packed[-_TAG_BYTES:].clone().view(torch.int64))
        if sent_tag != self.tag:
            raise Error(
                f"the next message from rank {self.peer} has the tag {sent_tag}, not {self.tag}. "
                "Receive messages in the order in which they are sent",
                "mismatch",
            )
        self.tensor.detach().copy_(
            packed[:-_TAG_BYTES].view(self.tensor.dtype).view_as(self.tensor)
        )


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
        call = Call([])
        outgoing = () if send is None else (call.reads(send.pack()), send.peer)
        if receive is None:
            call.run(self._world.send, *outgoing)
            return
        packed = receive.pack()
        method = self._world.recv if send is None else self._world.send_recv
        call.run(method, *outgoing, call.writes(packed), receive.peer)
        receive.unpack(packed)


class Posted(Call):
    """The Work of one message. To ask whether it has arrived is to wait for it."""

    def __init__(self, message: Message, messages: Messages, source: int) -> None:
        super().__init__([message.tensor])
        self._message, self._messages, self._source = message, messages, source
        messages.posted.append(message)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if any(message is self._message for message in self._messages.posted):
            self._messages.exchange()
        if self._message.failure is not None:
            raise self._message.failure
        return True

    def is_completed(self) -> bool:
        return self.wait()

    def _source_rank(self) -> int:
        return self._source
