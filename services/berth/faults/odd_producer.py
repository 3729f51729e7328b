"""A producer that writes what it should not, and the operator who does what the docs say about it."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from berth.bus.codec import MARKER, encode
from berth.bus.records import Logged, Unreadable
from berth.bus.topics import EVENTS
from berth.faults.broker import Broker
from berth.faults.dice import Dice, Fault
from berth.faults.objects import random_spec
from berth.faults.oddities import NUMBERS, distorted, odd_value
from berth.faults.workload import LEAVES
from berth.model import keys, markers
from berth.model.base import Map
from berth.model.events import (
    SINK_PRODUCER,
    SOURCE_PRODUCER,
    ListStarted,
    Outcome,
    ProducerClaimed,
    gone_event,
    seen_event,
)
from berth.model.nodes import HOSTNAME_LABEL
from berth.model.pods import Pod, PodTerm
from berth.model.selectors import Selector
from berth.simulation.store import Store

_NAME = "odd"
_FUTURE_FORMAT = 99


class OddProducer:
    def __init__(self, store: Store, broker: Broker, dice: Dice, oust_source: Callable[[], object]) -> None:
        self._store = store
        self._broker = broker
        self._dice = dice
        self._oust_source = oust_source
        self._pods = 0

    def disturb(self) -> None:
        dice, random = self._dice, self._dice.random
        if dice.strikes(Fault.ENDLESS_LIST):
            self._write(
                random.choice(
                    (
                        ListStarted(producer=_NAME, kind="Pod"),
                        ProducerClaimed(producer="other", kinds=("Node",)),
                    )
                )
            )
        if dice.strikes(Fault.FORGED_CLAIM):
            self._write(
                claim := ProducerClaimed(producer=random.choice((SINK_PRODUCER, SOURCE_PRODUCER)), epoch=-1)
            )
            if claim.producer == SOURCE_PRODUCER:
                self._oust_source()
        if dice.strikes(Fault.FORGED_OUTCOME):
            target = random.choice([*self._store.pods, ""])
            self._write(replace(odd_value(random, Outcome), target=target))
        if dice.strikes(Fault.RUBBISH):
            data = random.choice((random.randbytes(20), MARKER, encode(ListStarted(kind="Pod"))[:-1]))
            self._write(Unreadable(cause="rubbish", data=data, format=_FUTURE_FORMAT))
        if dice.strikes(Fault.NEWER_EVENT):
            self._write(Unreadable(cause="newer", data=MARKER + random.randbytes(20), format=_FUTURE_FORMAT))
            self._store.after(
                dice.delay_ms(60), partial(self._write, markers.marker(markers.SKIP, "operator"))
            )
        if dice.strikes(Fault.ODD_POD):
            self._pretend(self._odd_pod())

    def _odd_pod(self) -> Pod:
        random = self._dice.random
        self._pods += 1
        preference = PodTerm(HOSTNAME_LABEL, Selector(), weight=random.choice(NUMBERS))
        spec = distorted(random, replace(random_spec(random), preferred_pods=(preference,)), 0.1)
        name, labels = f"{_NAME}{self._pods}", Map({keys.QUEUE: LEAVES[-1], keys.APP_ID: _NAME})
        return Pod(name, name, created_ms=random.choice(NUMBERS), labels=labels, spec=spec)

    def _pretend(self, pod: Pod) -> None:
        """The cluster has no such pod, so it is taken back before anything is compared with the cluster."""
        self._write(seen_event(pod, self._dice.random.choice(NUMBERS), _NAME))
        self._store.after(self._dice.delay_ms(60), partial(self._write, gone_event(pod, 0, _NAME)))

    def _write(self, record: Logged) -> None:
        self._broker.append(EVENTS, [record])
