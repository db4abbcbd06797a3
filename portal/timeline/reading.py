"""One host's scene. The queue is read as plain rows, since thousands of model instances would take too long."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from gpuadmin.availability import host_obstacle, in_service, vm_obstacle
from gpuadmin.models import Attachment, Gpu, Host, Vm
from portal.models import HOLDING_STATES, WAITING_STATES, MaintenanceWindow, Policy, Reservation
from portal.planning.limits import AtOnce, Claim, Limit
from portal.planning.pools import Card, Need, Span
from portal.planning.profile import FOREVER
from portal.planning.scene import Booking, Hold, Order, Request, Scene
from portal.timeline import recent_use
from portal.timeline.quotas import Quotas

WAITING_FIELDS = (
    *("pk", "user_id", "vm_id", "created_at", "duration", "gpu_count", "gpu_model", "min_memory_gb"),
    *("booked_start", "pool", "moved_up_at", "queue_position", "estimated_start", "reason"),
)
# A card that is leaving a VM still fills its port.
LEAVING_FOR = timedelta(seconds=1)

# A queue has few different ones.
_need = lru_cache(maxsize=1024)(Need)


def card_of(gpu: Gpu) -> Card:
    return Card(gpu.pk, gpu.model, gpu.memory_bytes, cold=gpu.cold_plug)


def need_of(reservation: Reservation) -> Need:
    failed = frozenset(attachment.gpu_id for attachment in reservation.failed_attachments.all())
    return Need(reservation.gpu_count, reservation.gpu_model, reservation.min_memory_gb, avoid=failed)


def is_on_offer(attachment: Attachment) -> bool:
    """Drained, and waiting to hear whether its VM is next. It counts as free, though only that VM has it at once."""
    return attachment.state == Attachment.State.DRAINED and attachment.keep_plugged


class Reading:
    def __init__(self, host: Host, policy: Policy, now: datetime, proposed: MaintenanceWindow | None = None) -> None:
        self.host, self.policy, self.now = host, policy, now
        on_host = Reservation.objects.filter(vm__host=host).order_by("pk")
        self.waiting: list[Any] = list(
            on_host.filter(state__in=WAITING_STATES).values_list(*WAITING_FIELDS, named=True)
        )
        self.gpus = {gpu.pk: gpu for gpu in host.gpus.all()}
        self.vms = {vm.pk: vm for vm in host.vms.all()}
        self.attachments = list(Attachment.objects.open().filter(gpu__host=host))
        self._windows = [*host.maintenance_windows.filter(end__gt=now), *filter(None, [proposed])]
        self.quotas = Quotas(now)
        holding = on_host.filter(state__in=HOLDING_STATES)
        self._holding = list(holding.values_list("pk", "user_id", "vm_id", "start", "end", "attachments", named=True))
        self._port_limits: dict[int, Limit] = {}
        self._cards = self._cards_in_service()
        self.scene = self._make_scene()

    def again(self) -> "Reading":
        return Reading(self.host, self.policy, self.now)

    @property
    def standstill(self) -> str:
        """Why nothing can start. The plan ignores this, so that no one loses their turn to it."""
        return host_obstacle(self.host)

    def limits_for(self, user_id: int, vm: Vm, count: int) -> tuple[Limit, ...]:
        limits = self.quotas.limits_of(user_id)
        if vm.cold_plug or vm.ports is None or not count <= vm.ports < len(self.gpus):
            return limits
        if vm.pk not in self._port_limits:
            name = f"the number of GPUs that {vm.name} has ports for ({vm.ports})"
            self._port_limits[vm.pk] = AtOnce(name, self._claims_on_ports(vm), vm.ports)
        return (*limits, self._port_limits[vm.pk])

    def _make_scene(self) -> Scene:
        failed = self._failed_cards()
        requests, bookings = [], []
        verdicts: dict[tuple[int, int, int, bool], tuple[str, frozenset[int], tuple[Limit, ...]]] = {}
        for row in self.waiting:
            is_ahead = row.booked_start is not None and row.booked_start > self.now
            if (key := (row.user_id, row.vm_id, row.gpu_count, is_ahead)) not in verdicts:
                vm = self.vms[row.vm_id]
                limits = self.limits_for(row.user_id, vm, row.gpu_count)
                # What a VM holds today says nothing of a booking's day.
                verdicts[key] = ("", frozenset(), limits) if is_ahead else (*self._fitness(vm, row.gpu_count), limits)
            obstacle, ruled_out, limits = verdicts[key]
            avoid = ruled_out | failed[row.pk] if row.pk in failed else ruled_out
            need = _need(row.gpu_count, row.gpu_model, row.min_memory_gb, avoid)
            if row.booked_start is None:
                requests.append(
                    Request(row.pk, need, row.duration, row.created_at, row.user_id, obstacle, limits, row.moved_up_at)
                )
            else:
                obstacle = obstacle or ("" if is_ahead else self._full_ports(self.vms[row.vm_id], row.gpu_count))
                end = row.booked_start + row.duration
                bookings.append(Booking(row.pk, need, row.pool, row.booked_start, end, obstacle))
        order = Order(self.policy.queue_order)
        is_contested = order == Order.FAIR and len({request.user for request in requests}) > 1
        shares = recent_use.shares(self.now) if is_contested else {}
        return Scene(self.now, self._cards, requests, bookings, self._holds(), order, shares, self.policy.lead)

    def _failed_cards(self) -> dict[int, frozenset[int]]:
        failed: dict[int, frozenset[int]] = defaultdict(frozenset)
        if self.waiting:
            links = Reservation.failed_attachments.through.objects.filter(reservation__state__in=WAITING_STATES)
            for reservation, gpu in links.values_list("reservation_id", "attachment__gpu_id"):
                failed[reservation] |= {gpu}
        return failed

    def _held_in(self, vm: Vm) -> list[Attachment]:
        return [attachment for attachment in self.attachments if attachment.vm_id == vm.pk]

    def _fitness(self, vm: Vm, count: int) -> tuple[str, frozenset[int]]:
        """Why the VM can take no card at present, if so; and else the ids of those that it cannot take."""
        held = self._held_in(vm)
        if obstacle := vm_obstacle(vm) or _own_gpus_obstacle(vm, held):
            return obstacle, frozenset()
        # A restart would end the VM's other work, and a hot-plug needs a port.
        may_restart, may_hot_plug = not held, vm.ports is None or count <= vm.ports
        ruled_out = frozenset(
            card.id for card in self._cards if not (may_restart if card.cold or vm.cold_plug else may_hot_plug)
        )
        if not ruled_out or len(ruled_out) < len(self._cards):
            return "", ruled_out
        if held:
            return _must_give_back(vm), frozenset()
        advice = "Ask an administrator to run `manage.py prepare_vm`."
        return f"{vm.name} has too few spare PCIe ports. {advice}", frozenset()

    def _full_ports(self, vm: Vm, count: int) -> str:
        filled = sum(not is_on_offer(attachment) for attachment in self._held_in(vm))
        return _must_give_back(vm) if filled and vm.ports is not None and filled + count > vm.ports else ""

    def _claims_on_ports(self, vm: Vm) -> list[Claim]:
        ends = {row.attachments: row.end for row in self._holding}
        soon = self.now + LEAVING_FOR
        held = (attachment for attachment in self._held_in(vm) if not is_on_offer(attachment))
        booked = (row for row in self.waiting if row.vm_id == vm.pk and row.booked_start is not None)
        return [
            *(Claim(0, self.now, end if (end := ends.get(one.pk, soon)) > self.now else soon, 1) for one in held),
            *(Claim(row.pk, row.booked_start, row.booked_start + row.duration, row.gpu_count) for row in booked),
        ]

    def _holds(self) -> list[Hold]:
        by_id = {attachment.pk: attachment for attachment in self.attachments}
        rows_of = defaultdict(list)
        for row in self._holding:
            rows_of[row.pk].append(row)
        holds = []
        for pk, (row, *_) in rows_of.items():
            held = [by_id[one.attachments] for one in rows_of[pk]]
            limits = self.limits_for(row.user_id, self.vms[row.vm_id], len(held))
            cards = tuple(attachment.gpu_id for attachment in held)
            closing = min((span.start for card in cards for span in self._maintenance_of(card)), default=FOREVER)
            holds.append(Hold(pk, cards, row.start or held[0].created_at, row.end, limits, closing))
        return holds

    def _cards_in_service(self) -> list[Card]:
        ends = {row.attachments: row.end for row in self._holding}
        attachments = {attachment.gpu_id: attachment for attachment in self.attachments}
        cards = []
        for gpu in filter(in_service, self.gpus.values()):
            attachment, busy_until = attachments.get(gpu.pk), None
            if gpu.held_by_id is not None if attachment is None else attachment.state == Attachment.State.STUCK:
                continue
            if attachment is not None and not is_on_offer(attachment):
                busy_until = ends.get(attachment.pk, self.now)
            cards.append(replace(card_of(gpu), busy_until=busy_until, maintenance=self._maintenance_of(gpu.pk)))
        return cards

    def _maintenance_of(self, gpu_id: int) -> tuple[Span, ...]:
        return tuple(Span(window.start, window.end) for window in self._windows if window.gpu_id in (None, gpu_id))


def _must_give_back(vm: Vm) -> str:
    return f"Waiting for {vm.name} to give back a GPU."


def _own_gpus_obstacle(vm: Vm, held: list[Attachment]) -> str:
    if any(attachment.state == Attachment.State.STUCK for attachment in held):
        return f"An earlier GPU is stuck in {vm.name}."
    if any(attachment.cold for attachment in held):
        return f"Waiting for {vm.name} to give back its GPU, for which it restarts."
    return ""
