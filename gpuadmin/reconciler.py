"""Compares what we want of one VM with what its host shows, and picks the next move.

It remembers nothing. Everything is decided from the attachments and the VM's live XML, so after a
crash at any instant the next look simply carries on.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuadmin.agent.link import AgentLink
from gpuadmin.locking import save_changes
from gpuadmin.models import Attachment, Vm
from gpuadmin.moves import Attach, Detach, Move, Outcome, Watch

State = Attachment.State

VISIBLE_WITHIN = timedelta(minutes=2)
# Counted from the end of the drain's grace period.
STUCK_AFTER = timedelta(minutes=2)


@dataclass(frozen=True)
class Situation:
    vm: Vm
    # The VM's open attachments.
    attachments: list[Attachment]
    # From the live XML: host address -> guest path.
    devices: Mapping[str, str]
    # None unless the agent is answering.
    agent: AgentLink | None

    def holds(self, attachment: Attachment) -> bool:
        return attachment.gpu.address in self.devices

    def path(self, attachment: Attachment) -> str:
        return self.devices[attachment.gpu.address]


def note_outcome(situation: Situation, move: Move, outcome: Outcome, now: datetime) -> bool:
    """Records why a move did not get there. Says whether anything changed."""
    changed = False
    for attachment in situation.attachments:
        address = attachment.gpu.address
        if isinstance(move, Detach) and address in move.gpus:
            changed |= save_changes(attachment, problem=outcome.problem)
        elif isinstance(move, Attach) and address == move.address and outcome.problem:
            # A VM that stopped just then is no reason to give up: it may start again.
            refused = situation.vm.state == Vm.State.RUNNING and not situation.holds(attachment)
            if refused and attachment.released_at is None:
                changed |= _enter(attachment, State.FAILED, now, outcome.problem)
        elif isinstance(move, Watch) and attachment.state == State.VERIFYING and situation.holds(attachment):
            # Judged only on a fresh answer, so that the portal's own downtime fails nothing.
            overdue = now >= attachment.state_since + VISIBLE_WITHIN
            if overdue and situation.path(attachment) not in move.link.watching:
                problem = f"GPU {address} was attached, but never appeared inside {situation.vm.name}."
                changed |= _enter(attachment, State.FAILED, now, f"{problem} {outcome.problem}".strip())
    return changed


def observe(situation: Situation, now: datetime) -> bool:
    """Brings each attachment's state up to date. Says whether anything changed."""
    changed = False
    for attachment in situation.attachments:
        if attachment.released_at is None:
            changed |= _observe_wanted(attachment, situation, now)
        else:
            changed |= _observe_released(attachment, situation, now)
    return changed


def next_move(situation: Situation) -> Move | None:
    """Call after `observe`."""
    vm, agent = situation.vm, situation.agent
    # A paused guest cannot be drained, and would act on an unplug request whenever it woke.
    if vm.state != Vm.State.RUNNING or (vm.expects_agent and agent is None):
        return None

    def in_state(*states: State) -> list[Attachment]:
        return [attachment for attachment in situation.attachments if attachment.state in states]

    paths = frozenset(situation.path(attachment) for attachment in in_state(State.VERIFYING, State.ATTACHED))
    # While a card is leaving, nothing else: a guest busy with a removal does not see new cards, and
    # a restarted sampler would hold the leaving one open.
    if leaving := in_state(State.DETACHING, State.STUCK):
        gpus = {attachment.gpu.address: situation.path(attachment) for attachment in leaving}
        grace = max(attachment.drain_grace for attachment in leaving)
        return Detach(agent, gpus, grace, staying=paths, urgent=bool(in_state(State.DETACHING)))
    if arriving := in_state(State.ATTACHING):
        return Attach(arriving[0].gpu.address)
    if agent is not None and agent.watching != paths:
        return Watch(agent, paths, urgent=bool(in_state(State.VERIFYING)))
    return None


def _observe_wanted(attachment: Attachment, situation: Situation, now: datetime) -> bool:
    if attachment.state == State.FAILED:
        return False
    if not situation.holds(attachment) and not attachment.gpu.present:
        return _enter(attachment, State.FAILED, now, f"GPU {attachment.gpu.address} is no longer in its host.")
    if not situation.holds(attachment):
        # Not yet, or no longer: a VM that powers off loses its cards.
        return _enter(attachment, State.ATTACHING, now)
    seen = situation.agent is not None and situation.path(attachment) in situation.agent.watching
    if seen or attachment.state == State.ATTACHED or not situation.vm.expects_agent:
        return _enter(attachment, State.ATTACHED, now)
    return _enter(attachment, State.VERIFYING, now)


def _observe_released(attachment: Attachment, situation: Situation, now: datetime) -> bool:
    if not situation.holds(attachment):
        save_changes(attachment, reported_processes=[])
        return _enter(attachment, State.DETACHED, now)
    if attachment.state not in (State.DETACHING, State.STUCK):
        return _enter(attachment, State.DETACHING, now)
    vm, problem = situation.vm, attachment.problem
    if vm.state == Vm.State.PAUSED:
        problem = f"{vm.name} is paused, and cannot give the GPU back until it resumes."
    elif vm.expects_agent and vm.agent == Vm.Agent.SILENT:
        problem = f"The gpumanager agent in {vm.name} is not answering, so the GPU cannot be drained."
    if attachment.state == State.DETACHING and now >= attachment.state_since + attachment.drain_grace + STUCK_AFTER:
        return _enter(attachment, State.STUCK, now, problem)
    return save_changes(attachment, problem=problem)


def _enter(attachment: Attachment, state: State, now: datetime, problem: str = "") -> bool:
    return attachment.state != state and save_changes(attachment, state=state, state_since=now, problem=problem)
