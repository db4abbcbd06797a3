"""Copies every row between two databases that have had the same migrations."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from django.apps import apps
from django.core.management.color import no_style
from django.db import connections, transaction
from django.db.models import Model

ALIAS = "backup"
ROWS_AT_ONCE = 2000


@contextmanager
def opened(path: Path) -> Iterator[str]:
    """Makes a SQLite file one of Django's databases, and yields its alias."""
    added = connections.configure_settings({"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": path}})
    connections.settings[ALIAS] = added["default"]
    try:
        yield ALIAS
    finally:
        connections[ALIAS].close()
        del connections[ALIAS], connections.settings[ALIAS]


def copy_rows(source: str, target: str) -> None:
    """Replaces all that the target has, in one transaction, at whose end the references are checked."""
    models = apps.get_models(include_auto_created=True)
    connection = connections[target]
    with transaction.atomic(target), connection.cursor() as cursor:
        tables = [model._meta.db_table for model in models]
        for statement in connection.ops.sql_flush(no_style(), tables):
            cursor.execute(statement)
        for model in models:
            _copy_table(model, source, target)
        for statement in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(statement)


def _copy_table(model: type[Model], source: str, target: str) -> None:
    """Not with `bulk_create`, which would stamp each `auto_now_add` field anew."""
    connection, fields = connections[target], model._meta.concrete_fields
    quote = connection.ops.quote_name
    columns = ", ".join(quote(str(field.column)) for field in fields)
    insert = f"INSERT INTO {quote(model._meta.db_table)} ({columns}) VALUES ({', '.join(['%s'] * len(fields))})"
    rows = model._base_manager.using(source).order_by().values_list(*(field.attname for field in fields))
    stream = rows.iterator(ROWS_AT_ONCE)
    with connection.cursor() as cursor:
        while batch := list(islice(stream, ROWS_AT_ONCE)):
            prepared = [
                [field.get_db_prep_save(value, connection) for field, value in zip(fields, row, strict=True)]
                for row in batch
            ]
            cursor.executemany(insert, prepared)
