"""Records what a finished move found out. Deadlines are judged here, on a fresh answer, so that the
portal's own downtime fails nothing.
"""

from datetime import datetime, timedelta

from gpuadmin.drivers.interface import GpuFault, VmFault
from gpuadmin.locking import save_changes
from gpuadmin.models import Attachment, Vm
from gpuadmin.moves import Attach, Detach, Drain, Move, Outcome, ShutDown, Start, Verify
from gpuadmin.reconciler.observation import BOOTED_WITHIN
from gpuadmin.reconciler.situation import Situation, State, enter, fail

Fault = Attachment.Fault

USABLE_WITHIN = timedelta(minutes=2)
OFF_WITHIN = timedelta(minutes=5)


def note_outcome(situation: Situation, move: Move, outcome: Outcome, now: datetime) -> bool:
    """Says whether anything changed."""
    changed = False
    if isinstance(move, Start) and outcome.done:
        changed = save_changes(situation.vm, start_owed_since=None)
    for attachment in situation.attachments:
        changed |= _note(attachment, situation, move, outcome, now)
    return changed


def _note(attachment: Attachment, situation: Situation, move: Move, outcome: Outcome, now: datetime) -> bool:
    address, vm = attachment.gpu.address, situation.vm
    refused = outcome.error is not None and not situation.holds(attachment)
    match move:
        # A VM that stopped just then is no reason to give up: it may start again.
        case Attach() if address == move.address and refused and vm.state == Vm.State.RUNNING:
            return fail(attachment, _blame(outcome.error), outcome.problem, now)
        case Start() if address in move.addresses and refused:
            # With several cards, libvirt does not say which it was.
            return fail(attachment, _blame(outcome.error if len(move.addresses) == 1 else None), outcome.problem, now)
        case ShutDown() if attachment.cold and attachment.state == State.ATTACHING and vm.state == Vm.State.RUNNING:
            if isinstance(outcome.error, VmFault) or now >= attachment.state_since + OFF_WITHIN:
                return fail(
                    attachment,
                    Fault.VM,
                    outcome.problem or f"{vm.name} did not shut down in time. If it still does, it is started again.",
                    now,
                )
        case ShutDown() if attachment.cold and attachment.released_at is not None:
            return save_changes(attachment, problem=outcome.problem or f"{vm.name} has been asked to shut down.")
        case Verify() if address in move.gpus and attachment.state == State.VERIFYING and situation.holds(attachment):
            return _note_verification(attachment, situation, move, outcome, now)
        case Drain() if address in move.gpus:
            if outcome.done and not isinstance(move, Detach):
                return enter(attachment, State.DRAINED, now)
            return save_changes(attachment, problem=outcome.problem)
    return False


def _note_verification(
    attachment: Attachment, situation: Situation, move: Verify, outcome: Outcome, now: datetime
) -> bool:
    vm, path = situation.vm, situation.path(attachment)
    opening = f"GPU {attachment.gpu.address} was attached, but"
    suspects = {fault.path for fault in outcome.faults} if outcome.done else outcome.missing or set(move.gpus.values())
    # What several cards fail in together says nothing against any one of them.
    blame = Fault.VM if len(suspects) > 1 or outcome.error else Fault.UNCLEAR
    if fault := next((fault for fault in outcome.faults if fault.path == path), None):
        advice = f" Run `manage.py prepare_vm {vm.name}`." if fault.kind == "window" else ""
        blame = Fault.VM if fault.kind in ("window", "software") else blame
        return fail(attachment, blame, f"{opening} {vm.name} cannot use it. {fault.problem}{advice}", now)
    if outcome.done:
        save_changes(attachment, reported_uuid=outcome.uuids.get(path) or attachment.reported_uuid)
        return enter(attachment, State.ATTACHED, now)
    patience = USABLE_WITHIN + BOOTED_WITHIN if attachment.cold else USABLE_WITHIN
    if path in suspects and now >= attachment.state_since + patience:
        return fail(
            attachment, blame, f"{opening} never became usable inside {vm.name}. {outcome.problem}".strip(), now
        )
    return False


def _blame(error: Exception | None) -> Attachment.Fault:
    return Fault.VM if isinstance(error, VmFault) else Fault.GPU if isinstance(error, GpuFault) else Fault.UNCLEAR
