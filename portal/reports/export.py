"""A report's table, for a spreadsheet and for a chart."""

import io
from typing import Any

from defusedcsv import csv

from portal.reports.figures import Table

HOURS = ("reserved", "attached", "busy", "unobserved")


def as_csv(subject: str, table: Table) -> bytes:
    """A name that a spreadsheet would run as a formula is quoted. The BOM makes Excel read it as UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([subject, *(f"{name}_hours" for name in HOURS), "waits", "mean_wait_s", "longest_wait_s"])
    for name, totals in table:
        hours = (f"{getattr(totals, f'{figure}_seconds') / 3600:.3f}" for figure in HOURS)
        waits = (totals.mean_wait_seconds, totals.longest_wait_seconds)
        writer.writerow([name, *hours, totals.waits, *(f"{one:.0f}" if totals.waits else "" for one in waits)])
    return text.getvalue().encode("utf-8-sig")


def as_chart(table: Table) -> dict[str, Any]:
    """Hours, and the mean wait in minutes."""
    return {
        "days": [day for day, _ in table],
        **{name: [round(getattr(row, f"{name}_seconds") / 3600, 2) for _, row in table] for name in HOURS},
        "wait": [None if row.mean_wait_seconds is None else round(row.mean_wait_seconds / 60, 1) for _, row in table],
    }
