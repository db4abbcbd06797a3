"""Brings each attachment's state in line with what the host shows."""

from datetime import datetime, timedelta

from gpuadmin import telemetry
from gpuadmin.locking import save_changes
from gpuadmin.models import Attachment, Host, Vm
from gpuadmin.reconciler.situation import Situation, State, enter, fail

BOOTED_WITHIN = timedelta(minutes=10)
# A shutdown request cannot be taken back. For this long, a VM that stops is taken to be obeying ours.
OBEYS_WITHIN = timedelta(hours=1)
IN_DOUBT = (
    "Its move broke off, and the host cannot say whether it has left. "
    "It is free once the VM has stopped, or once an administrator has cleared it."
)


def observe(situation: Situation, now: datetime) -> bool:
    """Says whether anything changed."""
    changed = False
    for attachment in situation.attachments:
        if attachment.released_at is None and attachment.trial_until is not None and now >= attachment.trial_until:
            changed |= save_changes(attachment, released_at=now)
        if attachment.released_at is None:
            changed |= _observe_wanted(attachment, situation, now)
        else:
            changed |= _observe_released(attachment, situation, now)
    return _keep_track_of_restart(situation, now) or changed


def restart_deadlines(host: Host, now: datetime) -> None:
    """For a new connection. Time in which we could neither act nor see must not count against a guest."""
    waiting = [State.ATTACHING, State.VERIFYING, State.DETACHING]
    Attachment.objects.filter(gpu__host=host, state__in=waiting).update(state_since=now)


def _observe_wanted(attachment: Attachment, situation: Situation, now: datetime) -> bool:
    vm = situation.vm
    save_changes(attachment, attach_began_at=attachment.attach_began_at or now)
    if attachment.state == State.FAILED:
        return False
    if (address := attachment.gpu.address) in situation.in_doubt:
        problem = f"The host broke off attaching GPU {address}, as it does when {vm.name} is slow to take its cards."
        return fail(attachment, Attachment.Fault.VM, problem, now)
    if not situation.holds(attachment):
        if not attachment.gpu.present:
            return fail(attachment, Attachment.Fault.GPU, f"GPU {address} is no longer in its host.", now)
        # Not yet, or no longer: a VM that powers off loses its cards, and a guest can eject one.
        return enter(attachment, State.ATTACHING, now)
    if attachment.state == State.ATTACHED or not vm.expects_agent:
        return enter(attachment, State.ATTACHED, now)
    never_woke = vm.agent == Vm.Agent.SILENT and now >= attachment.state_since + BOOTED_WITHIN
    if attachment.state == State.VERIFYING and never_woke:
        return fail(attachment, Attachment.Fault.VM, f"The gpumanager agent in {vm.name} did not come back.", now)
    return enter(attachment, State.VERIFYING, now)


def _observe_released(attachment: Attachment, situation: Situation, now: datetime) -> bool:
    save_changes(attachment, detach_began_at=attachment.detach_began_at or now)
    news = save_changes(attachment, in_doubt=attachment.gpu.address in situation.in_doubt)
    if not situation.holds(attachment):
        telemetry.forget_the_present(attachment)
        return enter(attachment, State.DETACHED, now)
    if attachment.in_doubt:
        return enter(attachment, State.STUCK, now, IN_DOUBT) | save_changes(attachment, problem=IN_DOUBT) | news
    if attachment.state == State.DRAINED and attachment.keep_plugged:
        return False
    if attachment.state not in (State.DETACHING, State.STUCK):
        return enter(attachment, State.DETACHING, now)
    vm, problem = situation.vm, "" if news else attachment.problem
    if vm.state == Vm.State.PAUSED:
        problem = f"{vm.name} is paused, and cannot give the GPU back until it resumes."
    elif vm.expects_agent and vm.agent == Vm.Agent.SILENT and not attachment.cold:
        problem = f"The gpumanager agent in {vm.name} is not answering, so the GPU cannot be drained."
    deadline = attachment.state_since + attachment.drain_grace + attachment.stuck_after
    if attachment.state == State.DETACHING and now >= deadline:
        return enter(attachment, State.STUCK, now, problem)
    return save_changes(attachment, problem=problem) | news


def _keep_track_of_restart(situation: Situation, now: datetime) -> bool:
    vm = situation.vm
    must_restart = situation.must_restart_to_attach or situation.in_state(State.DETACHING, State.STUCK, cold=True)
    if vm.state == Vm.State.RUNNING and must_restart:
        # Renewed while we go on asking, but not at every look: each write is announced.
        is_recent = vm.start_owed_since is not None and now < vm.start_owed_since + OBEYS_WITHIN / 10
        return not is_recent and save_changes(vm, start_owed_since=now)
    if vm.start_owed_since is None or vm.state == Vm.State.STOPPED:
        return False
    has_restarted = bool(situation.in_state(State.VERIFYING, State.ATTACHED, cold=True))
    return (has_restarted or now >= vm.start_owed_since + OBEYS_WITHIN) and save_changes(vm, start_owed_since=None)
