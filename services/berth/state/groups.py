"""What is kept of groups besides their objects: members that have ended, and the status last written."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from berth.model.commands import SetGroupStatus
from berth.model.events import Outcome
from berth.model.notes import EndedMember, WrittenStatus
from berth.model.pods import Pod
from berth.model.state import Origin
from berth.policy.applications import controller_of
from berth.policy.membership import GroupRef, group_named, group_of, role_in_group
from berth.state.journal import Journal, Table

STATUS_RETRY_MS = 10_000


class Groups:
    def __init__(self, journal: Journal) -> None:
        # Told of a group whose object, ended members or written status have changed.
        self.observer: Callable[[GroupRef], None] = lambda ref: None
        # By workload key.
        self.written: Table[WrittenStatus] = Table(journal)
        self._ended: dict[str, EndedMember] = {}
        self._ended_by_workload: dict[str, dict[str, EndedMember]] = {}

    def ended(self, ref: GroupRef) -> Iterable[EndedMember]:
        return self._ended_by_workload.get(ref.workload, {}).values()

    def pod_ended(self, pod: Pod, origin: Origin) -> None:
        if (ref := group_of(pod)) is not None:
            succeeded = pod.phase == "Succeeded"
            self.restore(
                EndedMember(pod.uid, ref.workload, role_in_group(pod), controller_of(pod), succeeded, origin)
            )

    def forget_pod(self, uid: str) -> None:
        if (member := self._ended.pop(uid, None)) is not None:
            del self._ended_by_workload[member.workload][uid]
            if not self._ended_by_workload[member.workload]:
                del self._ended_by_workload[member.workload]
            self._changed(member.workload)

    def forget_pods(self, test: Callable[[EndedMember], bool]) -> None:
        for member in list(filter(test, self._ended.values())):
            self.forget_pod(member.uid)

    def forget_statuses(self) -> None:
        for written in self.written:
            self.written.put(written.workload, None)
            self._changed(written.workload)

    def ordered(self, command: SetGroupStatus) -> None:
        self.restore(WrittenStatus(command.workload, command.uid, command.id, command.status))

    def failed(self, outcome: Outcome, at_ms: int) -> None:
        for written in self.written:
            if written.command_id == outcome.command_id:
                self.restore(replace(written, retry_ms=at_ms + STATUS_RETRY_MS))

    def records(self) -> Iterator[EndedMember | WrittenStatus]:
        yield from (self._ended[uid] for uid in sorted(self._ended))
        yield from self.written

    def restore(self, record: EndedMember | WrittenStatus) -> None:
        if isinstance(record, WrittenStatus):
            self.written.put(record.workload, record)
        else:
            self.forget_pod(record.uid)
            self._ended[record.uid] = record
            self._ended_by_workload.setdefault(record.workload, {})[record.uid] = record
        self._changed(record.workload)

    def _changed(self, workload: str) -> None:
        if (ref := group_named(workload)) is not None:
            self.observer(ref)
