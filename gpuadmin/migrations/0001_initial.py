import datetime

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Host",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=63, unique=True)),
                ("uri", models.CharField(max_length=500, unique=True, verbose_name="URI")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("connecting", "Connecting"),
                            ("reachable", "Reachable"),
                            ("unreachable", "Unreachable"),
                        ],
                        default="connecting",
                        max_length=16,
                    ),
                ),
                ("problem", models.TextField(blank=True)),
                ("revision", models.BigIntegerField(default=0)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Vm",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("uuid", models.UUIDField(verbose_name="UUID")),
                ("name", models.TextField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("stopped", "Stopped"),
                            ("missing", "Missing"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "agent",
                    models.CharField(
                        choices=[("none", "None"), ("connected", "Connected"), ("silent", "Silent")],
                        default="none",
                        max_length=16,
                    ),
                ),
                (
                    "agentless",
                    models.BooleanField(
                        default=False,
                        help_text="Ignore this VM's agent. GPUs are then unplugged without a drain, and there is no telemetry.",
                    ),
                ),
                (
                    "cold_plug",
                    models.BooleanField(
                        default=False,
                        help_text="Shut this VM down and start it again to give it a GPU, and again to take the GPU back.",
                        verbose_name="cold-plug",
                    ),
                ),
                ("ports", models.PositiveSmallIntegerField(blank=True, null=True)),
                ("start_owed_since", models.DateTimeField(blank=True, null=True)),
                (
                    "host",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="vms", to="gpuadmin.host"
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="vms",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "VM",
                "ordering": ["host_id", "name", "pk"],
            },
        ),
        migrations.CreateModel(
            name="Gpu",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("address", models.CharField(max_length=16)),
                ("model", models.TextField()),
                ("pci_id", models.CharField(max_length=9, verbose_name="PCI id")),
                ("host_driver", models.TextField(blank=True)),
                ("iommu_group", models.PositiveIntegerField(blank=True, null=True, verbose_name="IOMMU group")),
                (
                    "known_memory_bytes",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="While this is empty, the word of the last agent to see the card is taken.",
                        null=True,
                    ),
                ),
                ("reported_memory_bytes", models.PositiveBigIntegerField(blank=True, null=True)),
                ("present", models.BooleanField(default=True)),
                ("enabled", models.BooleanField(default=False, help_text="Only enabled GPUs are given to VMs.")),
                ("companions", models.JSONField(blank=True, default=list)),
                (
                    "bar_bytes",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="For a card that the doctor does not know. See lspci -v; 32G is 34359738368.",
                        null=True,
                        verbose_name="largest BAR (bytes)",
                    ),
                ),
                (
                    "cold_plug",
                    models.BooleanField(
                        default=False,
                        help_text="For a card that does not survive hot-unplug. Any VM is restarted to take it, and to give it back.",
                        verbose_name="cold-plug",
                    ),
                ),
                (
                    "quarantine",
                    models.TextField(blank=True, help_text="Why it is out of service. Empty this to put it back."),
                ),
                (
                    "host",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="gpus", to="gpuadmin.host"
                    ),
                ),
                (
                    "held_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="held_gpus",
                        to="gpuadmin.vm",
                    ),
                ),
                (
                    "saved_in",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="saved_gpus",
                        to="gpuadmin.vm",
                    ),
                ),
            ],
            options={
                "verbose_name": "GPU",
                "ordering": ["host_id", "address"],
            },
        ),
        migrations.CreateModel(
            name="Errand",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(max_length=32)),
                ("arguments", models.JSONField()),
                ("expires_at", models.DateTimeField()),
                ("done", models.BooleanField(default=False)),
                ("result", models.JSONField(blank=True, null=True)),
                ("problem", models.TextField(blank=True)),
                (
                    "host",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="errands", to="gpuadmin.host"
                    ),
                ),
                (
                    "vm",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="errands",
                        to="gpuadmin.vm",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Attachment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("created_at", models.DateTimeField()),
                ("released_at", models.DateTimeField(blank=True, null=True)),
                ("drain_grace", models.DurationField(default=datetime.timedelta)),
                ("stuck_after", models.DurationField(default=datetime.timedelta(seconds=120))),
                (
                    "remedy",
                    models.CharField(
                        choices=[
                            ("wait", "Wait"),
                            ("shut_down", "Shut the VM down"),
                            ("destroy", "Cut the VM's power"),
                        ],
                        default="wait",
                        max_length=16,
                    ),
                ),
                ("cold", models.BooleanField(default=False)),
                ("keep_plugged", models.BooleanField(default=False)),
                ("trial_until", models.DateTimeField(blank=True, null=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("attaching", "Attaching"),
                            ("verifying", "Verifying"),
                            ("attached", "Attached"),
                            ("failed", "Failed"),
                            ("detaching", "Detaching"),
                            ("stuck", "Stuck"),
                            ("drained", "Drained"),
                            ("detached", "Detached"),
                        ],
                        default="attaching",
                        max_length=16,
                    ),
                ),
                ("state_since", models.DateTimeField()),
                ("problem", models.TextField(blank=True)),
                (
                    "fault",
                    models.CharField(
                        blank=True, choices=[("vm", "Vm"), ("gpu", "Gpu"), ("unclear", "Unclear")], max_length=16
                    ),
                ),
                ("failure", models.TextField(blank=True)),
                ("attach_began_at", models.DateTimeField(blank=True, null=True)),
                ("usable_at", models.DateTimeField(blank=True, null=True)),
                ("detach_began_at", models.DateTimeField(blank=True, null=True)),
                ("reported_uuid", models.CharField(blank=True, max_length=64)),
                ("reported_processes", models.JSONField(blank=True, default=list)),
                ("seen_programs", models.JSONField(blank=True, default=list)),
                ("sampled_at", models.DateTimeField(blank=True, null=True)),
                ("busy_at", models.DateTimeField(blank=True, null=True)),
                ("watched_since", models.DateTimeField(blank=True, null=True)),
                (
                    "gpu",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="attachments", to="gpuadmin.gpu"
                    ),
                ),
                (
                    "vm",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="attachments", to="gpuadmin.vm"
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Sample",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("taken_at", models.DateTimeField()),
                ("span_seconds", models.PositiveIntegerField(default=0)),
                ("observed_seconds", models.FloatField(default=0)),
                ("busy_seconds", models.FloatField(default=0)),
                ("utilization", models.PositiveSmallIntegerField(null=True)),
                ("memory_used_bytes", models.PositiveBigIntegerField(null=True)),
                ("temperature_celsius", models.PositiveSmallIntegerField(null=True)),
                ("power_watts", models.FloatField(null=True)),
                (
                    "attachment",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="samples",
                        to="gpuadmin.attachment",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["attachment", "taken_at"], name="samples_of_attachment"),
                    models.Index(fields=["span_seconds", "taken_at"], name="samples_by_age"),
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="vm",
            constraint=models.UniqueConstraint(fields=("host", "uuid"), name="one_row_per_vm"),
        ),
        migrations.AddConstraint(
            model_name="gpu",
            constraint=models.UniqueConstraint(fields=("host", "address", "pci_id"), name="one_row_per_gpu"),
        ),
        migrations.AddConstraint(
            model_name="attachment",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state", "detached"), _negated=True), fields=("gpu",), name="gpu_in_at_most_one_vm"
            ),
        ),
    ]
