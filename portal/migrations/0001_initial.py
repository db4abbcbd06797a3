import datetime

import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("gpuadmin", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
        migrations.swappable_dependency(settings.KNOX_TOKEN_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="PasswordMail",
            fields=[
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("is_invitation", models.BooleanField()),
                ("asked_at", models.DateTimeField()),
                ("mailed_at", models.DateTimeField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Preferences",
            fields=[
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="preferences",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("time_zone", models.CharField(blank=True, max_length=64)),
                ("feed_key", models.CharField(blank=True, db_index=True, max_length=64)),
                ("last_disabled_at", models.DateTimeField(blank=True, null=True)),
            ],
            options={
                "verbose_name_plural": "preferences",
            },
        ),
        migrations.CreateModel(
            name="RecentUse",
            fields=[
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("gpu_seconds", models.FloatField(default=0)),
                ("at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="SchedulerHeartbeat",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                ("key_fingerprint", models.CharField(blank=True, max_length=64)),
            ],
        ),
        migrations.CreateModel(
            name="WebHeartbeat",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                ("unbroken_since", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Webhook",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True)),
                (
                    "url",
                    models.CharField(
                        help_text="An incoming webhook of Slack, Mattermost or the like. It is sent everyone's notices.",
                        max_length=2000,
                        validators=[django.core.validators.URLValidator(schemes=["https", "http"])],
                        verbose_name="URL",
                    ),
                ),
                ("kinds", models.JSONField(blank=True, default=list, help_text="Choose none for all.")),
                ("created_at", models.DateTimeField(editable=False)),
                ("problem", models.TextField(blank=True, editable=False, help_text="Why the last attempt failed.")),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="DailyUse",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField(db_index=True)),
                ("reserved_seconds", models.FloatField(default=0)),
                ("attached_seconds", models.FloatField(default=0)),
                ("observed_seconds", models.FloatField(default=0)),
                ("busy_seconds", models.FloatField(default=0)),
                ("waits", models.PositiveIntegerField(default=0)),
                ("wait_seconds", models.FloatField(default=0)),
                ("longest_wait_seconds", models.FloatField(default=0)),
                (
                    "gpu",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="gpuadmin.gpu"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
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
                        help_text="With all its extensions.",
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(seconds=1)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=366)),
                        ],
                    ),
                ),
                (
                    "queue_order",
                    models.CharField(
                        choices=[
                            ("fair", "Short work and light users first, with ageing"),
                            ("arrival", "Order of arrival"),
                        ],
                        default="fair",
                        max_length=16,
                    ),
                ),
                (
                    "expiry_warning",
                    models.DurationField(
                        default=datetime.timedelta(seconds=600),
                        help_text="How long before its end a reservation is extended or warned, but at most a quarter of its length.",
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(seconds=1)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=1)),
                        ],
                    ),
                ),
                (
                    "reclaim_idle",
                    models.BooleanField(
                        default=True, help_text="Take an idle GPU back when someone is waiting for it."
                    ),
                ),
                (
                    "idle_after",
                    models.DurationField(
                        default=datetime.timedelta(seconds=1800),
                        help_text="How long every reading must show 0% before its holder is warned.",
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(seconds=5)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=7)),
                        ],
                    ),
                ),
                (
                    "idle_grace",
                    models.DurationField(
                        default=datetime.timedelta(seconds=600),
                        help_text="How long after that warning the GPU can be taken.",
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(seconds=1)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=1)),
                        ],
                    ),
                ),
                (
                    "plug_time",
                    models.DurationField(
                        default=datetime.timedelta(seconds=10),
                        help_text="Allowed for an unplug. Before a booking, the outgoing drain begins this long plus its grace ahead.",
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(0)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(seconds=3600)),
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
                (
                    "booking_grace",
                    models.DurationField(
                        default=datetime.timedelta(seconds=900),
                        help_text="How long after its start a booking waits for a VM that cannot take a GPU.",
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(seconds=1)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=1)),
                        ],
                    ),
                ),
                (
                    "api_requests_a_second",
                    models.PositiveIntegerField(
                        default=300,
                        help_text="For each person.",
                        validators=[
                            django.core.validators.MinValueValidator(10),
                            django.core.validators.MaxValueValidator(100000),
                        ],
                        verbose_name="API requests a second",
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
                ("booked_start", models.DateTimeField(blank=True, null=True)),
                ("pool", models.TextField(blank=True)),
                ("auto_extend", models.BooleanField(default=True)),
                ("lease", models.DurationField(blank=True, null=True)),
                ("lease_ends_at", models.DateTimeField(blank=True, null=True)),
                ("gpu_count", models.PositiveSmallIntegerField(default=1, verbose_name="GPU count")),
                ("gpu_model", models.TextField(blank=True, verbose_name="GPU model")),
                ("min_memory_gb", models.FloatField(blank=True, null=True, verbose_name="least memory (GB)")),
                ("label", models.CharField(blank=True, max_length=200)),
                ("moved_up_at", models.DateTimeField(blank=True, null=True)),
                ("idle_exempt", models.BooleanField(default=False, verbose_name="exempt from idle reclaim")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("booked", "Booked"),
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
                            ("booked", "Booked"),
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
                ("end", models.DateTimeField(blank=True, db_index=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, db_index=True, null=True)),
                ("auto_extended_by", models.DurationField(default=datetime.timedelta)),
                ("early_drain_at", models.DateTimeField(blank=True, null=True)),
                ("reclaimable_at", models.DateTimeField(blank=True, null=True)),
                ("queue_position", models.PositiveIntegerField(blank=True, null=True)),
                ("estimated_start", models.DateTimeField(blank=True, null=True)),
                ("late_at", models.DateTimeField(blank=True, null=True)),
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
            name="Receipt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=255)),
                ("fingerprint", models.CharField(max_length=64)),
                ("created_at", models.DateTimeField(db_index=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "reservation",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="portal.reservation",
                    ),
                ),
            ],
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
            name="Token",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                (
                    "stored",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.KNOX_TOKEN_MODEL
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("started", "has started"),
                            ("needed", "will have to end"),
                            ("ending_soon", "ends soon"),
                            ("idle", "is idle"),
                            ("delayed", "is delayed"),
                            ("revoked", "was cut short"),
                            ("failed", "has failed"),
                        ],
                        max_length=16,
                    ),
                ),
                ("occasion", models.TextField(blank=True)),
                ("message", models.TextField()),
                ("created_at", models.DateTimeField(db_index=True)),
                ("dismissed_at", models.DateTimeField(blank=True, db_index=True, null=True)),
                ("mailed_at", models.DateTimeField(blank=True, null=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="notices", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "reservation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="notices", to="portal.reservation"
                    ),
                ),
                ("posted_to", models.ManyToManyField(blank=True, related_name="notices", to="portal.webhook")),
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
        migrations.CreateModel(
            name="Identity",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("issuer", models.CharField(max_length=500)),
                ("subject", models.CharField(max_length=255)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="identities",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "identities",
                "constraints": [
                    models.UniqueConstraint(fields=("issuer", "subject"), name="one_account_per_identity"),
                    models.UniqueConstraint(fields=("issuer", "user"), name="one_identity_per_provider"),
                ],
            },
        ),
        migrations.CreateModel(
            name="MaintenanceWindow",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("start", models.DateTimeField()),
                ("end", models.DateTimeField()),
                ("reason", models.CharField(help_text="Everyone can read this.", max_length=200)),
                (
                    "gpu",
                    models.ForeignKey(
                        blank=True,
                        help_text="Leave this empty for the whole host.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="maintenance_windows",
                        to="gpuadmin.gpu",
                        verbose_name="GPU",
                    ),
                ),
                (
                    "host",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="maintenance_windows",
                        to="gpuadmin.host",
                    ),
                ),
            ],
            options={
                "ordering": ["start", "pk"],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("end__gt", models.F("start"))),
                        name="maintenance_takes_time",
                        violation_error_message="It must end after it starts.",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Quota",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "gpus_at_once",
                    models.PositiveSmallIntegerField(
                        blank=True,
                        help_text="Leave a field empty for no limit.",
                        null=True,
                        verbose_name="GPUs at once",
                    ),
                ),
                (
                    "gpu_hours_a_week",
                    models.FloatField(
                        blank=True,
                        help_text="A week begins on Monday at 00:00, in the lab's time zone.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000),
                        ],
                        verbose_name="GPU-hours a week",
                    ),
                ),
                (
                    "longest_reservation",
                    models.DurationField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(seconds=1)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=366)),
                        ],
                    ),
                ),
                (
                    "book_ahead",
                    models.DurationField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(0)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=3660)),
                        ],
                        verbose_name="how far ahead",
                    ),
                ),
                (
                    "group",
                    models.OneToOneField(
                        blank=True,
                        help_text="Its members share the GPUs and the hours. Choose neither for the default that each person has.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="quota",
                        to="auth.group",
                    ),
                ),
                (
                    "user",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="quota",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("user", None), ("group", None), _connector="OR"),
                        name="quota_has_one_subject",
                        violation_error_message="A quota is for a person or for a group, not both.",
                    ),
                    models.UniqueConstraint(
                        models.Value(1),
                        condition=models.Q(("group", None), ("user", None)),
                        name="one_default_quota",
                        violation_error_message="There is already a default quota.",
                    ),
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
        migrations.AddConstraint(
            model_name="receipt",
            constraint=models.UniqueConstraint(fields=("user", "key"), name="one_receipt_per_key"),
        ),
        migrations.AddIndex(
            model_name="notice",
            index=models.Index(condition=models.Q(("dismissed_at", None)), fields=["user"], name="notices_on_the_page"),
        ),
        migrations.AddConstraint(
            model_name="notice",
            constraint=models.UniqueConstraint(fields=("reservation", "kind", "occasion"), name="said_only_once"),
        ),
    ]
