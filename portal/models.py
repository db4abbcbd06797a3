"""People's claims on GPU time. These rows change only through portal.actions."""

from datetime import datetime, timedelta

from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q

from gpuadmin.models import Attachment, Host, Vm

SHORTEST_RESERVATION = timedelta(seconds=1)
LABEL_LENGTH = 200


class State(models.TextChoices):
    QUEUED = "queued"
    ATTACHING = "attaching"
    ACTIVE = "active"
    RELEASING = "releasing"
    FINISHED = "finished"
    CANCELLED = "cancelled"
    FAILED = "failed"


TRANSITIONS: dict[str, set[State]] = {
    State.QUEUED: {State.ATTACHING, State.CANCELLED, State.FAILED},
    State.ATTACHING: {State.ACTIVE, State.QUEUED, State.RELEASING},
    State.ACTIVE: {State.RELEASING},
    State.RELEASING: {State.FINISHED, State.CANCELLED, State.FAILED},
}
OPEN_STATES = list(TRANSITIONS)


class ReservationQuerySet(models.QuerySet["Reservation"]):
    def open(self) -> "ReservationQuerySet":
        return self.filter(state__in=OPEN_STATES)

    def ended(self) -> "ReservationQuerySet":
        return self.exclude(state__in=OPEN_STATES)

    def with_details(self) -> "ReservationQuerySet":
        attachments = models.Prefetch("attachments", Attachment.objects.select_related("gpu"))
        return self.select_related("user", "vm__host").prefetch_related(attachments, "failed_attachments")


class Reservation(models.Model):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="reservations")
    vm = models.ForeignKey(Vm, models.PROTECT, related_name="reservations", verbose_name="VM")
    created_at = models.DateTimeField()

    # What was asked for.
    duration = models.DurationField()
    gpu_count = models.PositiveSmallIntegerField("GPU count", default=1)
    gpu_model = models.TextField("GPU model", blank=True)
    min_memory_gb = models.FloatField("least memory (GB)", null=True, blank=True)
    label = models.CharField(max_length=LABEL_LENGTH, blank=True)

    state = models.CharField(max_length=16, choices=State, default=State.QUEUED, db_index=True)
    # Why it waits, or why it ended, in words for its user.
    reason = models.TextField(blank=True)
    # While it is releasing: the state that it takes once its GPUs have left.
    outcome = models.CharField(max_length=16, choices=State, blank=True)
    attachments = models.ManyToManyField(Attachment, related_name="reservations", blank=True)
    # Those that were rolled back. Their cards are not tried again.
    failed_attachments = models.ManyToManyField(Attachment, related_name="failed_reservations", blank=True)

    # When its GPUs became usable; and when their drain began, or is due to.
    start = models.DateTimeField(null=True, blank=True)
    end = models.DateTimeField(null=True, blank=True)

    # The planner's latest forecast, while it is queued.
    queue_position = models.PositiveIntegerField(null=True, blank=True)
    estimated_start = models.DateTimeField(null=True, blank=True)

    objects = ReservationQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.CheckConstraint(condition=Q(gpu_count__gte=1), name="reservation_wants_a_gpu"),
            models.CheckConstraint(condition=Q(duration__gt=timedelta(0)), name="reservation_wants_time"),
        ]

    def __str__(self) -> str:
        return f"Reservation {self.pk}"

    def charged_seconds(self, now: datetime) -> int:
        """Whole seconds from the moment that its GPUs were usable until their drain began, or was due to."""
        if self.start is None or self.end is None:
            return 0
        until = min(now, self.end) if self.state == State.ACTIVE else self.end
        return max(0, int((until - self.start).total_seconds()))


class Policy(models.Model):
    """The lab's rules. There is one row."""

    longest_reservation = models.DurationField(
        default=timedelta(days=7),
        validators=[MinValueValidator(SHORTEST_RESERVATION), MaxValueValidator(timedelta(days=366))],
        help_text="Each time here is written as days, then hours:minutes:seconds.",
    )
    drain_grace = models.DurationField(
        default=timedelta(seconds=30),
        validators=[MinValueValidator(timedelta(0)), MaxValueValidator(timedelta(hours=1))],
        help_text="How long a program that still uses a released GPU has to save its work, between TERM and KILL.",
    )
    stuck_after = models.DurationField(
        default=timedelta(minutes=2),
        validators=[MinValueValidator(timedelta(seconds=5)), MaxValueValidator(timedelta(days=1))],
        help_text="How long after that grace a GPU that has not left its VM counts as stuck.",
    )
    when_stuck = models.CharField(
        max_length=16,
        choices=Attachment.Remedy,
        default=Attachment.Remedy.WAIT,
        help_text="The other two end all work in the VM. Neither is done while it has another reservation's GPU.",
    )
    stopped_vm_grace = models.DurationField(
        "stopped VM grace",
        default=timedelta(minutes=5),
        validators=[MinValueValidator(timedelta(0)), MaxValueValidator(timedelta(days=1))],
        help_text="How long an active reservation waits for a VM that is off to take its GPUs again.",
    )

    class Meta:
        verbose_name_plural = "policy"
        constraints = [models.CheckConstraint(condition=Q(pk=1), name="one_policy")]

    def __str__(self) -> str:
        return "The lab's policy"

    @classmethod
    def current(cls) -> "Policy":
        return cls.objects.get_or_create(pk=1)[0]


class AuditEvent(models.Model):
    at = models.DateTimeField(db_index=True)
    # Null when the scheduler or a command acted.
    actor = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, blank=True, related_name="+")
    action = models.CharField(max_length=64)
    reservation = models.ForeignKey(Reservation, models.PROTECT, null=True, blank=True, related_name="events")
    detail = models.TextField(blank=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.action


class Alert(models.Model):
    """Something that needs an administrator. It clears by itself when its cause does."""

    host = models.ForeignKey(Host, models.CASCADE, related_name="alerts")
    # What it is about, such as "stuck:12".
    key = models.CharField(max_length=64)
    message = models.TextField()
    raised_at = models.DateTimeField()
    cleared_at = models.DateTimeField(null=True, blank=True)
    mailed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.UniqueConstraint(
                fields=["host", "key"], condition=Q(cleared_at=None), name="one_open_alert_per_cause"
            )
        ]

    def __str__(self) -> str:
        return self.message


class SchedulerHeartbeat(models.Model):
    """When a scheduler last ran. There is at most one row."""

    STALE_AFTER = timedelta(seconds=30)

    at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Scheduler seen at {self.at}"

    @classmethod
    def is_fresh(cls, now: datetime) -> bool:
        return cls.objects.filter(at__gte=now - cls.STALE_AFTER).exists()
