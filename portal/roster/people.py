"""Finds the header in a file, and reads a person from each row below it."""

import re
import unicodedata
from dataclasses import dataclass, field
from email.utils import parseaddr

from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError

from portal.refusals import Invalid
from portal.roster.sheets import Sheet, readings

# Control characters, and the signs that a wrong encoding makes of letters, such as in "Wa³êsa" and "MÃ¼ller".
GARBLED = re.compile("[\x00-\x1f\x7f-\xa9\xab-\xb3\xb6\xb8\xb9\xbb-\xbf\u02dc\ufffd\ud800-\udfff]")
SPELLINGS = {
    "username": "username, user, user id, login, login name, account, account name, uid, netid, benutzername, "
    "benutzer, identifiant, utilisateur, usuario, 아이디, 사용자명, 사용자 이름, 계정",
    "email": "email, email address, mail, mail address, e-mail-adresse, courriel, adresse e-mail, correo, "
    "correo electrónico, 이메일, 이메일 주소, 메일",
    "name": "name, full name, display name, real name, person, nom, nom complet, nombre, 이름, 성명",
    "first name": "first name, given name, forename, vorname, prénom",
    "last name": "last name, surname, family name, nachname, apellido, apellidos",
    "group": "group, groups, group name, lab, team, research group, gruppe, groupe, équipe, grupo, 그룹, 소속, 연구실",
    "vm": "vm, vms, vm name, virtual machine, machine, 가상 머신",
}


@dataclass
class Person:
    row: int
    username: str
    email: str
    name: str
    groups: list[str]
    vms: list[str]
    problems: list[str] = field(default_factory=list)


@dataclass
class Roster:
    people: list[Person]
    source: str
    ignored_columns: list[str]


def read(content: bytes, encoding: str = "") -> Roster:
    """Refuses a file that has no table of people. What is wrong with a row is in its `problems`."""
    found = [roster for sheet in readings(content, encoding) if (roster := _read_sheet(sheet))]
    if not found:
        raise Invalid(
            "No header was found. One row must name the columns username and email, and may name name, group and vm."
        )
    filled = [roster for roster in found if roster.people]
    if not filled:
        raise Invalid("The file has a header, but no one below it.")
    if len({roster.source for roster in filled}) > 1:
        sheets = " and in ".join(roster.source for roster in filled)
        raise Invalid(f"There are people in {sheets}. Put them on one sheet.")
    return filled[0]


def _key(title: str) -> str:
    """Without case, accents, punctuation, or a remark in brackets."""
    plain = unicodedata.normalize("NFKD", re.sub(r"\(.*?\)", "", title).casefold())
    return "".join(letter for letter in plain if letter.isalnum())


COLUMNS = {_key(spelling): column for column, spellings in SPELLINGS.items() for spelling in spellings.split(",")}


def _read_sheet(sheet: Sheet) -> Roster | None:
    for index, (number, header) in enumerate(sheet.rows):
        meanings = [COLUMNS.get(_key(title)) for title in header]
        if {"username", "email"} <= set(meanings):
            columns = _columns(header, meanings, number)
            # Exports that were pasted together repeat their header.
            rows = [row for row in sheet.rows[index + 1 :] if row[1] != header]
            ignored = [title for position, title in enumerate(header) if title and position not in columns.values()]
            return Roster([_person(*row, columns, len(header), sheet.delimiter) for row in rows], sheet.source, ignored)
    return None


def _columns(header: list[str], meanings: list[str | None], row: int) -> dict[str, int]:
    columns = {}
    for meaning in filter(None, dict.fromkeys(meanings)):
        rivals = [position for position, other in enumerate(meanings) if other == meaning]
        exact = [position for position in rivals if _key(header[position]) == _key(meaning)]
        if len(chosen := exact or rivals) > 1:
            titles = " and ".join(repr(header[position]) for position in chosen)
            raise Invalid(f"Row {row}: the columns {titles} could each be the {meaning}. Rename or remove one.")
        columns[meaning] = chosen[0]
    return columns


def _person(row: int, cells: list[str], columns: dict[str, int], width: int, delimiter: str) -> Person:
    def cell(column: str, line_break: str = " ") -> str:
        return cells[columns[column]].replace("\n", line_break) if columns.get(column, len(cells)) < len(cells) else ""

    def several(column: str) -> list[str]:
        return list(dict.fromkeys(filter(None, (part.strip() for part in cell(column, ";").split(";")))))

    name = _whole_name(cell("first name"), cell("name"), cell("last name"))
    email = cell("email").removeprefix("mailto:")
    email = parseaddr(email)[1] if email.endswith(">") and email.count("<") == 1 else email
    person = Person(row, User.normalize_username(cell("username")), email, name, several("group"), several("vm"))
    person.problems = _problems(person)
    if any(cells[width:]):
        person.problems.append("It has more cells than the header. Put a name that has a comma in quotes.")
    if delimiter and any(delimiter in text and "@" in text.partition("\n")[2] for text in cells):
        person.problems.append("It has a quotation mark that is not closed, which swallows the rows below it.")
    return person


def _whole_name(first: str, name: str, last: str) -> str:
    """Beside a first name, "Name" is often the surname; and beside a surname, the first name."""
    words = set(name.replace(",", " ").split())
    if first and last:
        return name or f"{first} {last}"
    lacks_first, lacks_last = (not set(part.split()) <= words for part in (first, last))
    return " ".join(filter(None, [first if lacks_first else "", name, last if lacks_last else ""]))


def _problems(person: Person) -> list[str]:
    problems = []
    checks = [
        ("username", User, "username", person.username),
        ("email", User, "email", person.email),
        ("name", User, "first_name", person.name),
        *(("group", Group, "name", group) for group in person.groups),
    ]
    for column, model, name, value in checks:
        if not value:
            problems += [f"It has no {column}."] if column != "name" else []
        elif GARBLED.search(value):
            problems.append(f"The {column} {value[:60]!r} has a character that cannot be read. Check the encoding.")
        else:
            try:
                model._meta.get_field(name).run_validators(value)  # type: ignore[union-attr]
            except ValidationError as error:
                problems.append(f"The {column} {value[:60]!r} will not do. {error.messages[0]}")
    return problems
