"""Every kind of record that a topic can hold."""

from berth.model.applications import Application
from berth.model.commands import Command
from berth.model.events import Event
from berth.model.eviction import EvictionAdvice, EvictorRecord
from berth.model.notes import Note
from berth.model.rounds import Configured, Round
from berth.model.scaling import ScalingMemo, ScanState
from berth.model.shadow import ShadowMemo, ShadowRecord
from berth.model.state import PlaceholderRequest, WorldRecord

# A memo is a decider's note to its later self. It is logged like a command, and the sink passes over it.
Memo = Application | ShadowMemo | EvictionAdvice | ScalingMemo | Note
Decision = Command | Memo
StateRecord = WorldRecord | ShadowRecord | PlaceholderRequest | EvictorRecord | ScanState | Memo
Record = Event | Decision | Round | Configured
