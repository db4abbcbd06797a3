"""The cells of a CSV or xlsx file."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from charset_normalizer import from_bytes

from portal.refusals import Invalid

LARGEST_FILE = 1024**2
LARGEST_UNPACKED = 50 * 1024**2
MOST_ROWS = 5000
MOST_COLUMNS = 100
# What spreadsheets save.
ENCODINGS = {
    "utf_8": "UTF-8",
    "utf_16": "UTF-16",
    "utf_16_le": "UTF-16 LE",
    "utf_16_be": "UTF-16 BE",
    "cp1252": "Windows, Western European",
    "cp1250": "Windows, Central European",
    "cp1251": "Windows, Cyrillic",
    "cp949": "Windows, Korean",
    "cp932": "Windows, Japanese",
    "gb18030": "Windows, Chinese",
    "mac_roman": "Mac, Western European",
}
# With any more, a short list of French or Korean names is often taken for something else.
GUESSED = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "cp949", "cp1251"]


class Sheet(NamedTuple):
    # Each with its number, as a spreadsheet would show it.
    rows: list[tuple[int, list[str]]]
    # How it was read, for the preview.
    source: str
    delimiter: str = ""


def readings(content: bytes, encoding: str = "") -> Iterator[Sheet]:
    """Each sheet of a workbook; or a text split at each delimiter in turn. The header tells which is meant."""
    if len(content) > LARGEST_FILE:
        raise Invalid("The file is larger than 1 MiB. Save only the sheet with the people.")
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise Invalid("That is an old .xls file, or one with a password. Save it as .xlsx or CSV.")
    if content.startswith(b"PK\x03\x04"):
        yield from _workbook(content)
        return
    text, source = _decode(content, encoding)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            yield _sheet(reader, source)._replace(delimiter=delimiter)
        except csv.Error as error:
            raise Invalid(f"Row {reader.line_num} cannot be read: {error}.") from error


def _decode(content: bytes, encoding: str) -> tuple[str, str]:
    if not encoding:
        guess = from_bytes(content, cp_isolation=GUESSED, threshold=1).best()
        if guess is None:
            raise Invalid("That is not text in an encoding that could be recognised. Save it as .xlsx or as CSV UTF-8.")
        encoding = guess.encoding
    try:
        text = content.decode(encoding)
    except LookupError:
        raise Invalid(f"There is no encoding named {encoding!r}. Try {', '.join(ENCODINGS)}.") from None
    except UnicodeError as error:
        raise Invalid(f"The file is not in the encoding {encoding}: {error}.") from error
    return text.removeprefix("\ufeff"), f"CSV ({ENCODINGS.get(encoding, encoding)})"


def _workbook(content: bytes) -> list[Sheet]:
    # It is slow to import, and seldom needed.
    import openpyxl

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()) > LARGEST_UNPACKED:
            raise Invalid("The workbook is too large once unpacked. Save only the sheet with the people.")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = []
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                # Some programs write a wrong size.
                sheet.reset_dimensions()
                rows = sheet.iter_rows(max_col=MOST_COLUMNS, max_row=2 * MOST_ROWS, values_only=True)
                sheets.append(_sheet(rows, f"xlsx (the sheet {sheet.title!r})"))
    except Invalid:
        raise
    # A damaged workbook fails in openpyxl with nearly any kind of error.
    except Exception as error:
        raise Invalid("That is not an xlsx workbook, or it is damaged. Save it again as .xlsx or CSV.") from error
    return sheets


def _sheet(rows: Iterable[Sequence[object]], source: str) -> Sheet:
    numbered = ((number, [_text(cell) for cell in row]) for number, row in enumerate(rows, 1) if any(row))
    filled = list(islice((row for row in numbered if any(row[1])), MOST_ROWS + 1))
    if len(filled) > MOST_ROWS:
        raise Invalid(f"The file has more than {MOST_ROWS} rows. Split it.")
    return Sheet(filled, source)


def _text(cell: object) -> str:
    """Without the spaces that no one can see, and with each accent joined to its letter, as a keyboard types it."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = re.sub("[\u200b\ufeff]", "", "" if cell is None else str(cell))
    lines = (" ".join(line.split()) for line in unicodedata.normalize("NFC", text).splitlines())
    return "\n".join(filter(None, lines))
