"""Writing a backup while the lab runs, and restoring one into an empty lab."""

import json
import os
import sqlite3
import tempfile
import zipfile
import zlib
from contextlib import closing
from datetime import datetime
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import DEFAULT_DB_ALIAS, connection, connections, transaction
from django.db.migrations.loader import MigrationLoader

from gpuadmin.models import Errand, Host
from portal.backups.copying import copy_rows, opened
from portal.management.base import is_from_a_newer_release
from portal.models import SchedulerHeartbeat, WebHeartbeat
from portal.refusals import Conflict, Invalid

FORMAT = 1
MANIFEST, DATABASE, KEY = "manifest.json", "biocloud.sqlite3", "secret_key"
# Of the data directory.
FOLDERS = {"vm-xml": "*.xml", "simulator": "*.json"}


def write(path: Path, now: datetime) -> None:
    """The file appears whole or not at all, is private, and never replaces another."""
    if path.exists():
        raise Conflict(f"{path} already exists. Choose another name.")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".backup-") as folder:
        draft, database = Path(folder, "draft.zip"), Path(folder, DATABASE)
        _snapshot(database)
        draft.touch(0o600)
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(MANIFEST, json.dumps({"format": FORMAT, "made_at": now.isoformat()}))
            archive.write(database, DATABASE)
            archive.writestr(KEY, settings.SECRET_KEY)
            for name, pattern in FOLDERS.items():
                for file in (settings.DATA_DIR / name).glob(pattern):
                    archive.write(file, f"{name}/{file.name}")
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.rename(path)


def restore(path: Path, now: datetime) -> str:
    """Returns the secret key that the lab had."""
    if User.objects.exists() or Host.objects.exists():
        raise Conflict(f"This lab is not empty. Move {settings.DATA_DIR / DATABASE}* away, or name a new DATABASE_URL.")
    with tempfile.TemporaryDirectory(dir=settings.DATA_DIR) as folder:
        files = _unpack(path, Path(folder))
        with opened(Path(folder, DATABASE)) as backup:
            _bring_up_to_date(backup)
            # Nothing that was under way then should happen now.
            for model in (Errand, SchedulerHeartbeat, WebHeartbeat):
                model.objects.using(backup).all().delete()
            Host.objects.using(backup).update(restored_at=now)
            copy_rows(backup, DEFAULT_DB_ALIAS)
        key = Path(folder, KEY).read_text()
        for name in files:
            (settings.DATA_DIR / name).parent.mkdir(exist_ok=True)
            Path(folder, name).chmod(0o600)
            Path(folder, name).replace(settings.DATA_DIR / name)
    return key


def _snapshot(path: Path) -> None:
    """Of one instant, and without holding up a writer."""
    if connection.vendor == "sqlite":
        connection.ensure_connection()
        with closing(sqlite3.connect(path)) as copy:
            connection.connection.backup(copy)
            copy.execute("PRAGMA journal_mode=DELETE")
        return
    with opened(path) as backup:
        call_command("migrate", database=backup, verbosity=0)
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            copy_rows(DEFAULT_DB_ALIAS, backup)


def _unpack(path: Path, folder: Path) -> list[str]:
    """Returns the names of the files that belong in the data directory."""
    try:
        with zipfile.ZipFile(path) as archive:
            if json.loads(archive.read(MANIFEST))["format"] != FORMAT:
                raise Invalid(f"{path} was made by a newer BioCloud. Upgrade this one first.")
            names = [KEY, *(name for name in archive.namelist() if _is_kept(name))]
            archive.extractall(folder, [DATABASE, *names])
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError) as error:
        raise Invalid(f"{path} is not a backup of BioCloud, or it is damaged: {error}") from error
    return names


def _is_kept(name: str) -> bool:
    folder, _, file = name.partition("/")
    return folder in FOLDERS and "/" not in file and Path(file or ".").match(FOLDERS[folder])


def _bring_up_to_date(alias: str) -> None:
    if is_from_a_newer_release(MigrationLoader(connections[alias])):
        raise Invalid("That backup was made by a newer BioCloud. Upgrade this one first.")
    call_command("migrate", database=alias, verbosity=0)
