"""What lies between a sink and the API server."""

from collections.abc import Callable
from functools import partial

from berth.faults.api_server import ApiServer, failure
from berth.faults.dice import Dice, Fault
from berth.kube.calls import EVENTS, NO_REPLY, NOT_SENT, PODS, Call, Reply
from berth.simulation.store import Store

# The API server abandons a write after this long.
_LATEST_WRITE_SECONDS = 30
_RESTORE_MS = 3000
_REFUSALS = (failure(403, "Forbidden"), failure(403, "Forbidden"), Reply(429, retry_after=1))
_SILENCES = (Reply(NO_REPLY), Reply(NO_REPLY), failure(500, "InternalError"), failure(504, "Timeout"))

Answer = Callable[[Reply], None]


class Network:
    def __init__(
        self,
        store: Store,
        server: ApiServer,
        dice: Dice,
        recreate: Callable[[str], None],
        note: Callable[[str], None],
    ) -> None:
        self._store = store
        self._server = server
        self._dice = dice
        self._recreate = recreate
        self._note = note
        self._down_until_ms = 0
        self._restores = 0

    def cut(self) -> None:
        """No call outlives the etcd that it was sent to, and the next is not up at once."""
        self._restores += 1
        self._down_until_ms = max(self._down_until_ms, self._store.now_ms + _RESTORE_MS)

    def carry(self, call: Call, answer: Answer) -> None:
        """Once sent, a call goes its way whatever becomes of the sender."""
        slow = self._dice.strikes(Fault.SLOW_CALL)
        self._delay(self._dice.delay_ms(20) if slow else 0, partial(self._arrive, call, answer, slow), answer)

    def _delay(self, delay_ms: int, action: Callable[[], object], answer: Answer) -> None:
        sent_after = self._restores
        self._store.after(
            delay_ms, lambda: action() if sent_after == self._restores else answer(Reply(NO_REPLY))
        )

    def _arrive(self, call: Call, answer: Answer, slow: bool) -> None:
        dice, now_ms = self._dice, self._store.now_ms
        if dice.strikes(Fault.OUTAGE):
            self._down_until_ms = now_ms + dice.delay_ms(60)
        if call.resource == PODS and call.name and dice.strikes(Fault.NAMESAKE):
            self._recreate(f"{call.namespace}/{call.name}")
        if now_ms < self._down_until_ms:
            answer(Reply(NOT_SENT))
        elif dice.strikes(Fault.REFUSAL):
            answer(dice.random.choice(_REFUSALS))
        elif dice.strikes(Fault.LOST_CALL):
            answer(dice.random.choice(_SILENCES))
        elif call.writes and not slow and dice.strikes(Fault.LATE_WRITE):
            self._delay(dice.delay_ms(_LATEST_WRITE_SECONDS), partial(self._land, call), lambda _: None)
            answer(dice.random.choice(_SILENCES))
        else:
            if dice.strikes(Fault.DUPLICATE_CALL):
                self._land(call)
            reply = self._land(call)
            answer(dice.random.choice(_SILENCES) if dice.strikes(Fault.LOST_REPLY) else reply)

    def _land(self, call: Call) -> Reply:
        reply = self._server.handle(call)
        if call.resource != EVENTS:
            self._note(f"API {call.verb} {call.path}: {reply.status}")
        return reply
