import io
import unicodedata

import openpyxl
import pytest
from django.contrib.auth.models import Group, User
from django.core.management import CommandError, call_command

from gpuadmin.models import Vm
from portal.actions import hardware
from portal.refusals import Invalid
from portal.roster import people

LATIN = "username,email,name\r\njm,jm@lab.example,Jürgen Müller\r\n"
KOREAN = "username,email,name\r\njm,jm@lab.example,김민지\r\n"


def workbook(*sheets):
    book, packed = openpyxl.Workbook(write_only=True), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(packed)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        *((LATIN.encode(encoding), "Jürgen Müller") for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *((KOREAN.encode(encoding), "김민지") for encoding in ("utf-8", "utf-16", "utf-16-be", "cp949")),
        (unicodedata.normalize("NFD", KOREAN).encode(), "김민지"),
        (LATIN.replace(",", "\t").encode("utf-16"), "Jürgen Müller"),
        (b"sep=;\nUser Name;E-mail (work);Full name\njm;jm@lab.example;Muller, J.\n", "Muller, J."),
        ("연구실 명단,,\n,,\n이름,아이디,이메일\n\n김민지, jm ,jm@lab.example\n,,\n".encode("cp949"), "김민지"),
        (b"login,mail,Name,Surname\njm,jm@lab.example,Anna,Schmidt", "Anna Schmidt"),
        (b"login;mail;Vorname;Name\njm;jm@lab.example;Jan;Janssen", "Jan Janssen"),
        (b"login;mail;First name;Full name\njm;jm@lab.example;Jan;Janssen, Jan", "Janssen, Jan"),
        (b"Login,Mail,First name,Surname,Room\rjm,J M <jm@lab.example>,Jo,Mu,12\r", "Jo Mu"),
        (
            workbook(
                [["Notes"]], [["Our lab"], [], [None, "Login", "Email", "Name"], [None, "jm", "jm@lab.example", "Zoë"]]
            ),
            "Zoë",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_read_as_people_really_save_it(content, name):
    (person,) = people.read(content).people
    assert (person.username, person.email, person.name, person.problems) == ("jm", "jm@lab.example", name, [])


def test_a_quote_that_is_not_closed_loses_no_one_silently_and_lines_separate_groups():
    (person,) = people.read(b'username,email,name\nb,b@lab.example,"Bob\nc,c@lab.example,Carol').people
    assert "not closed" in person.problems[0]
    (person,) = people.read(b'username,email,group\nb,b@lab.example,"Kim lab\nPark lab"').people
    assert (person.groups, person.problems) == (["Kim lab", "Park lab"], [])


def test_an_encoding_that_cannot_be_recognised_can_be_named():
    content = LATIN.replace("Jürgen Müller", "Łukasz Wałęsa").encode("cp1250")
    assert "Check the encoding" in people.read(content).people[0].problems[0]
    assert people.read(content, "cp1250").people[0].name == "Łukasz Wałęsa"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "No header was found"),
        (b"name,email\nJo,jo@lab.example", "No header was found"),
        (b"username,email\n", "no one below it"),
        (b"login,user id,email\na,b,c@lab.example", "could each be the username"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "old .xls file"),
        (workbook([["x"]])[:200], "damaged"),
        (workbook(*[[["username", "email"], ["a", "a@lab.example"]]] * 2), "Put them on one sheet"),
        (b"x" * (1024**2 + 1), "larger than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_with_no_table_of_people_is_refused_with_the_cause(content, cause):
    with pytest.raises(Invalid, match=cause):
        people.read(content)


@pytest.fixture
def run(lab, tmp_path):
    hardware.change_vm(None, lab.vm(lab.carol), owner=None, now=lab.now)

    def run(rows, *options):
        (file := tmp_path / "people.csv").write_text("username,email,name,group,vm\n" + rows)
        call_command("import_users", file, *options, stdout=(output := io.StringIO()), stderr=io.StringIO())
        return output.getvalue().splitlines()

    return run


def test_a_dry_run_says_what_a_real_one_does_and_a_repeat_does_nothing(run, everything):
    rows = "dana,dana@lab.example,김민지,Imaging; Stats,lab/vm3\n"
    rows += "ALICE,alice@lab.example,,imaging,vm1\ndana,dana@lab.example,,New,\n"
    before = everything()
    planned = run(rows, "--dry-run")
    assert planned == [
        "dana <dana@lab.example>, name 김민지, group Imaging; Stats, vm lab/vm3: add the account, "
        "create the group Imaging, join Imaging, create the group Stats, join Stats, own vm3",
        "ALICE <alice@lab.example>, group imaging, vm vm1: change the address from none, join Imaging",
        "dana <dana@lab.example>, group New: create the group New, join New",
        "Would add 1, with 1 changed.",
    ]
    assert (everything(), User.objects.count(), Group.objects.count()) == (before, 4, 0)
    done = run(rows, "--invite")
    assert done[:3] == planned[:3]
    assert done[4].startswith("dana: /accounts/password/")
    dana = User.objects.get(username="dana")
    assert (dana.get_full_name(), dana.has_usable_password(), dana.is_staff) == ("김민지", False, False)
    assert (dana.groups.count(), Vm.objects.get(name="vm3").owner) == (3, dana)
    before = everything()
    assert run(rows, "--invite")[-1] == "Added 0, with 0 changed."
    assert everything()["AuditEvent"] == before["AuditEvent"]


@pytest.mark.parametrize("options", [(), ("--dry-run",)])
def test_one_bad_row_stops_them_all_and_each_is_named(run, everything, options):
    rows = {
        "good,good@lab.example,,New,vm3": "",
        "a b,ab@lab.example": "The username 'a b' will not do",
        "c,": "It has no email",
        "d,not-an-address": "The email 'not-an-address' will not do",
        "e,good@lab.example": "good@lab.example is already the address of good",
        "good,other@lab.example": "Row 2 has good too",
        "f,f@lab.example,,,vm9": "There is no VM named 'vm9'",
        "g,g@lab.example,,,vm1": "vm1 belongs to alice",
        "h,h@lab.example,,,vm3": "vm3 belongs to good",
        "i,i@lab.example,Muller, J,New,vm9": "It has more cells than the header",
    }
    before = everything()
    with pytest.raises(CommandError) as raised:
        run("\n".join(rows), *options)
    for number, cause in enumerate(rows.values(), 2):
        assert (f"Row {number}: {cause}" in str(raised.value)) == bool(cause)
    assert (everything(), User.objects.count(), Group.objects.count()) == (before, 4, 0)
