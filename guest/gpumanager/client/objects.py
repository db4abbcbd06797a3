"""What the portal tells of, and how it looks in a terminal and in a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, TypeVar


class Record:
    def __init__(self, data: dict[str, Any]) -> None:
        # The API's answer, whole, with any fields that are newer than this client.
        self.data = data
        self.id: int = data["id"]

    def columns(self) -> dict[str, object]:
        raise NotImplementedError

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}: {value}" for name, value in self.columns().items() if value not in (None, ""))
        return f"<{shown}>"

    def _repr_html_(self) -> str:
        return Table([self])._repr_html_()


Row = TypeVar("Row", bound=Record)


class Table(list[Row]):
    def __str__(self) -> str:
        if not self:
            return "None."
        rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        if not self:
            return "<p>None.</p>"
        header, *rows = self._cells()
        body = "".join(_html_row("td", row) for row in rows)
        return f"<table><thead>{_html_row('th', header)}</thead><tbody>{body}</tbody></table>"

    def _cells(self) -> list[Sequence[str]]:
        """Without the columns that are empty."""
        rows = [record.columns() for record in self]
        names = [name for name in rows[0] if any(row[name] not in (None, "") for row in rows)]
        return [names, *([printable("" if row[name] is None else str(row[name])) for name in names] for row in rows)]


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _html_row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"


class Vm(Record):
    def __init__(self, data: dict[str, Any]) -> None:
        super().__init__(data)
        self.name: str = data["name"]
        self.uuid: str = data["uuid"]
        self.host: int = data["host"]
        self.state: str = data["state"]
        self.has_agent: bool = data["agent"] == "connected" and not data["agentless"]

    def columns(self) -> dict[str, object]:
        return {"VM": self.name, "Id": self.id, "State": self.state, "Agent": self.data["agent"]}


class Gpu(Record):
    def __init__(self, data: dict[str, Any], host_name: str) -> None:
        super().__init__(data)
        self.host_name = host_name
        self.model: str = data["model"]
        self.address: str = data["address"]
        self.state: str = data["state"]
        self.holder: str | None = data["holder"]
        # Percent; None if unknown.
        self.utilization: int | None = data["utilization"]

    def columns(self) -> dict[str, object]:
        return {
            "Host": self.host_name,
            "GPU": f"{self.model} at {self.address}",
            "State": self.state,
            "Holder": self.holder,
            "Use": None if self.utilization is None else f"{self.utilization}%",
        }
