from datetime import timedelta

import pytest
from openpyxl import Workbook

from tests.rows import examples
from wean.tables.number_formats import as_displayed

ACCOUNTING = r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)'


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (12.5, r'#,##0.00\ "€"', "12.50 €"),
        (12.5, "[$$-409]#,##0.00", "$12.50"),
        (1234.5, ACCOUNTING, "$1,234.50"),
        (-1234567.5, ACCOUNTING, "$(1,234,567.50)"),
        (0, ACCOUNTING, "$-"),
        (12345678, r"00000\-0000", "01234-5678"),
        (5550100123, r"\(000\)\ 000\-0000", "(555) 010-0123"),
        (0.15, r"0\ %", "15 %"),
        (0.125, "0%", "13%"),
        (2.5, "0", "3"),
        (1.005, "0.00", "1.01"),
        (-2.5, "0.0;[Red]-0.0", "-2.5"),
        (-3, '"$"0', "-$3"),
        (0.5, "#.0#", ".5"),
        (12.5, ".00", "12.50"),
        (1250000, '0.0,,"M"', "1.3M"),
        (99960, "0.00E+00", "1.00E+05"),
        (0.00012, "0.0E+00", "1.2E-04"),
        (7, r'General\ "kg"', "7 kg"),
        (7, "@", "7"),
        (-0.001, "0.00", "0.00"),
        (0.00001, "General", "0.00001"),
        (1234567, "#,##,##0", None),
        (0.5, "# ?/?", None),
        (5, "[<10]0;0.0", None),
        (5, ";;;", None),
    ],
)
def test_a_number_reads_as_it_is_displayed(value, number_format, shown):
    assert as_displayed(value, number_format) == shown


def test_a_format_that_is_not_applied_is_named_with_its_cell(caplog):
    book = Workbook()
    for cells in (["prompt", "completion"], ["q", 0.125], ["r", 0.5]):
        book.active.append(cells)
    book.active["B2"].number_format, book.active["B3"].number_format = "0%", "# ?/?"
    book.save("a.xlsx")
    assert [row.answer for row in examples("a.xlsx")] == ["13%", "0.5"]
    assert "'# ?/?' is not applied, so B3 " in caplog.text


def test_text_keeps_what_its_format_adds_and_a_duration_its_hours():
    book = Workbook()
    for cells in (["prompt", "completion"], ["q", "A7"], ["r", timedelta(hours=30)]):
        book.active.append(cells)
    book.active["B2"].number_format = '"ID-"@'
    book.save("a.xlsx")
    assert [row.answer for row in examples("a.xlsx")] == ["ID-A7", "30:00:00"]
