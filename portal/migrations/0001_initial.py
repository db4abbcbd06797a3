import datetime

import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("gpuadmin", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="SchedulerHeartbeat",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Policy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "longest_reservation",
                    models.DurationField(
                        default=datetime.timedelta(days=7),
                        help_text="Each time here is written as days, then hours:minutes:seconds.",
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(seconds=1)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=366)),
                        ],
                    ),
                ),
                (
                    "drain_grace",
                    models.DurationField(
                        default=datetime.timedelta(seconds=30),
                        help_text="How long a program that still uses a released GPU has to save its work, between TERM and KILL.",
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(0)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(seconds=3600)),
                        ],
                    ),
                ),
                (
                    "stuck_after",
                    models.DurationField(
                        default=datetime.timedelta(seconds=120),
                        help_text="How long after that grace a GPU that has not left its VM counts as stuck.",
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(seconds=5)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=1)),
                        ],
                    ),
                ),
                (
                    "when_stuck",
                    models.CharField(
                        choices=[
                            ("wait", "Wait"),
                            ("shut_down", "Shut the VM down"),
                            ("destroy", "Cut the VM's power"),
                        ],
                        default="wait",
                        help_text="The other two end all work in the VM. Neither is done while it has another reservation's GPU.",
                        max_length=16,
                    ),
                ),
                (
                    "stopped_vm_grace",
                    models.DurationField(
                        default=datetime.timedelta(seconds=300),
                        help_text="How long an active reservation waits for a VM that is off to take its GPUs again.",
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(0)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=1)),
                        ],
                        verbose_name="stopped VM grace",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "policy",
                "constraints": [models.CheckConstraint(condition=models.Q(("pk", 1)), name="one_policy")],
            },
        ),
        migrations.CreateModel(
            name="Reservation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("created_at", models.DateTimeField()),
                ("duration", models.DurationField()),
                ("gpu_count", models.PositiveSmallIntegerField(default=1, verbose_name="GPU count")),
                ("gpu_model", models.TextField(blank=True, verbose_name="GPU model")),
                ("min_memory_gb", models.FloatField(blank=True, null=True, verbose_name="least memory (GB)")),
                ("label", models.CharField(blank=True, max_length=200)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("attaching", "Attaching"),
                            ("active", "Active"),
                            ("releasing", "Releasing"),
                            ("finished", "Finished"),
                            ("cancelled", "Cancelled"),
                            ("failed", "Failed"),
                        ],
                        db_index=True,
                        default="queued",
                        max_length=16,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                (
                    "outcome",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("queued", "Queued"),
                            ("attaching", "Attaching"),
                            ("active", "Active"),
                            ("releasing", "Releasing"),
                            ("finished", "Finished"),
                            ("cancelled", "Cancelled"),
                            ("failed", "Failed"),
                        ],
                        max_length=16,
                    ),
                ),
                ("start", models.DateTimeField(blank=True, null=True)),
                ("end", models.DateTimeField(blank=True, null=True)),
                ("queue_position", models.PositiveIntegerField(blank=True, null=True)),
                ("estimated_start", models.DateTimeField(blank=True, null=True)),
                (
                    "attachments",
                    models.ManyToManyField(blank=True, related_name="reservations", to="gpuadmin.attachment"),
                ),
                (
                    "failed_attachments",
                    models.ManyToManyField(blank=True, related_name="failed_reservations", to="gpuadmin.attachment"),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="reservations",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "vm",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="reservations",
                        to="gpuadmin.vm",
                        verbose_name="VM",
                    ),
                ),
            ],
            options={
                "ordering": ["-pk"],
            },
        ),
        migrations.CreateModel(
            name="AuditEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_index=True)),
                ("action", models.CharField(max_length=64)),
                ("detail", models.TextField(blank=True)),
                (
                    "actor",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "reservation",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="events",
                        to="portal.reservation",
                    ),
                ),
            ],
            options={
                "ordering": ["-pk"],
            },
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=64)),
                ("message", models.TextField()),
                ("raised_at", models.DateTimeField()),
                ("cleared_at", models.DateTimeField(blank=True, null=True)),
                ("mailed_at", models.DateTimeField(blank=True, null=True)),
                (
                    "host",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="alerts", to="gpuadmin.host"
                    ),
                ),
            ],
            options={
                "ordering": ["-pk"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("cleared_at", None)),
                        fields=("host", "key"),
                        name="one_open_alert_per_cause",
                    )
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="reservation",
            constraint=models.CheckConstraint(
                condition=models.Q(("gpu_count__gte", 1)), name="reservation_wants_a_gpu"
            ),
        ),
        migrations.AddConstraint(
            model_name="reservation",
            constraint=models.CheckConstraint(
                condition=models.Q(("duration__gt", datetime.timedelta(0))), name="reservation_wants_time"
            ),
        ),
    ]
