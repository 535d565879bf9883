import random
import zipfile
from datetime import UTC, date, datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from stayfit import InputError, read_table
from stayfit.options import Reading
from stayfit.table import delimited, textfile, workbook
from stayfit.table.reading import opening, read_page, read_with_cells
from stayfit.table.table import open_table

CLEAN = """shop,code,day,sum,count,open
Zürich,007,2026-07-31,1250.5,1200,true
Oslo,012,2026-08-01,-3.25,,false
"Rome, IT",130,2026-08-02,80.0,7,true
"""
EXPECTED = pl.DataFrame(
    {
        "shop": ["Zürich", "Oslo", "Rome, IT"],
        "code": ["007", "012", "130"],
        "day": [date(2026, 7, 31), date(2026, 8, 1), date(2026, 8, 2)],
        "sum": [1250.5, -3.25, 80.0],
        "count": [1200, None, 7],
        "open": [True, False, True],
    }
)


def changed(*pairs, text=CLEAN):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def dated(*days):
    return changed("2026-07-31", days[0], "2026-08-01", days[1], "2026-08-02", days[2])


SEMICOLONS = changed(",", ";", "; ", ", ")
VARIANTS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": changed("\n", "\r\n"),
    "cr": changed("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons": SEMICOLONS,
    "tabs": changed(";", "\t", text=SEMICOLONS),
    "bars": changed(";", "|", text=SEMICOLONS),
    "sep line": "sep=;\n" + SEMICOLONS,
    "padding": changed(";", ", ", "Oslo", "Oslo\xa0 ", "shop", " shop ", text=SEMICOLONS),
    "decimal commas": changed(".", ",", text=SEMICOLONS),
    "thousands commas": changed("1250.5", '"1,250.5"', "1200", '"1,200"'),
    "thousands points": changed(".", ",", "1250", "1.250", "1200", "1.200", text=SEMICOLONS),
    "thousands spaces": changed(".", ",", "1250", "1\xa0250", "1200", "1 200", text=SEMICOLONS),
    "currency": changed("1250.5", "£1250.50", "-3.25", "(£3.25)", "80.0", "£80"),
    "percent": changed("1250.5", "125050%", "-3.25", "−325%", "80.0", "8000 %"),
    "trailing minus": changed("-3.25", "3.25-"),
    "exponents": changed("1250.5", "1.2505E+03"),
    "title": 'Sales\n"by\nshop",,,,,\n\n' + CLEAN,
    "export details": "Exported,2026-08-03\nBy,Ada\n" + CLEAN,
    "group names": "Place,,,Figures,,\n" + CLEAN,
    "notes": CLEAN + ",,,,,\nSource: the tills,,,,,\nAll sums in euros\n",
    "note without a gap": CLEAN + "These sums leave out all of the returned goods,,,,,\n",
    "total": CLEAN + ",,Total,1327.25,1207,\n",
    "empty rows": changed("Oslo", "\n  \n,,,,,\nOslo") + ",,,,,\n\n",
    "empty last column": changed("\n", ",\n"),
    "yes and no": changed("true", "Yes", "false", "NO"),
    "capitals": changed("true", "TRUE", "false", "False"),
    "day first": dated("31/07/2026", "1/8/2026", "02/08/2026"),
    "month first": dated("7/31/26", "8/1/26", "8/2/26"),
    "dots": dated("31.07.2026", "01.08.2026", "02.08.2026"),
    "year first": dated("2026/07/31", "2026/8/1", "2026/8/2"),
    "month names": dated("31 Jul 2026", "1-Aug-26", '"August 2, 2026"'),
} | {f"missing as {m}": changed(",,", f",{m},") for m in ("NA", "nan", "-", " ", "***", "#DIV/0!")}


@pytest.fixture
def file(tmp_path):
    def write(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture(params=["polars", "csv"])
def either_parser(request, monkeypatch):
    if request.param == "csv":
        monkeypatch.setattr(delimited, "_parse_quickly", lambda *_: None)


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_spelling_reads_as_the_clean_file(file, variant, either_parser):
    assert_frame_equal(read_table(file(VARIANTS[variant])), EXPECTED)


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_spelling_reads_the_same_with_a_models_kinds(file, variant):
    kinds = {"SHOP ": "text", "code": "text", "day": "date", "sum": "number", "count": "number"}
    written, frame, _ = read_with_cells(file(VARIANTS[variant]), Reading(), kinds)
    assert_frame_equal(frame.drop("open"), EXPECTED.drop("open"))
    assert written.shape == frame.shape


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3 has 2 cells"),
        ('a,b,c\n1,"x\ny",3\n4,5,6,7\n6,7,8\n', "line 4 has 4 cells"),
        ("a,b,c\n1,2,3\n4,5,6\n7", "line 4 has one cell"),
        ('a,b\n1,"x\n2,y\n3,z\n', "line 2 opens a quote"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', "line 2 opens a quote"),
        ("a,b\nx,03/04/2026\ny,05/04/2026\n", '"03/04/2026" on line 2.*--date-format'),
        ("a;b\nx;12\ny;1.044\n", '"1.044" on line 3.*--decimal'),
        ("a,b,a\n1,2,3\n", 'several columns "a"'),
        ("a,,c\n1,2,3\n4,5,6\n", "no name for column 2"),
        ("x,1.5,7\ny,2.5,8\n", "no header"),
        ("a\n1,5\n2,5\n", "--separator"),
        ("a,b\nkg,m\n1,2\n3,4\n", "line 2 is a second header or a row of units"),
        ("a,b\n1,2\n3,4\na,b\n5,6\n", "line 4 is a second header"),
        ("a,b\n1,2\n\nc,d\n5,6\n7,8\n", "line 4 is a second header"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding"),
        ("a,b\n東京、,1\n".encode("shift_jis"), "--encoding"),
        ("," * 30_000, "limit is 20,000"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_what_cannot_be_known_is_refused_with_its_cause(file, content, message, either_parser):
    with pytest.raises(InputError, match=message):
        read_table(file(content))


@pytest.mark.parametrize(
    ("content", "options", "cells"),
    [
        ("a;b\n1.044;x\n", {"decimal": ","}, [1044]),
        ("a;b\n1.044;x\n", {"decimal": "."}, [1.044]),
        ("a;b\n1.044;2,5\n", {}, [1044]),
        ("a;b\n1.044;2.5\n", {}, [1.044]),
        ("a\n1,5\n2,5\n", {"separator": ";"}, [1.5, 2.5]),
        ("a b\n1 2\n", {"separator": " "}, [1]),
        ("a,b\n03/04/2026,x\n", {"date_format": "%m/%d/%Y"}, [date(2026, 3, 4)]),
        ("a,b\n20260304,7\n", {"date_format": "%Y%m%d"}, [date(2026, 3, 4)]),
        ("a,b\n03/04/2026,13/04/2026\n", {}, [date(2026, 4, 3)]),
        ("a\n7/31/2026 1:05 PM\n", {}, [datetime(2026, 7, 31, 13, 5)]),
        ("a\n2026-07-31T13:05:00.000+0200\n", {}, [datetime(2026, 7, 31, 11, 5, tzinfo=UTC)]),
        (
            "a\n2026-07-31\n2026-07-31 01:05\n",
            {},
            [datetime(2026, 7, 31, h, 5 * h) for h in (0, 1)],
        ),
        ("a,b\nМосква,1\n".encode("cp1251"), {"encoding": "cp1251"}, ["Москва"]),
        ("a,b\n👩‍🎨 ✅ 94 ℃ \x1b[1m,1\n", {}, ["👩‍🎨 ✅ 94 ℃ \x1b[1m"]),
        (
            "a\n2026-07-31 01:02:03.250\n2026-07-31 01:02:03.5\n2026-07-31 01:02:03.123456\n",
            {},
            [datetime(2026, 7, 31, 1, 2, 3, micro) for micro in (250_000, 500_000, 123_456)],
        ),
        ("a\n1\n\n3\n\n", {}, [1, None, 3]),
        ("a,b\n,1\n,2\n", {}, [None, None]),
        ("a,b\n", {}, []),
        ("a,b\n1,x\n2,\n3,\n", {}, [1, 2, 3]),
        ("a,b\nOslo,1\nNew York,\n", {}, ["Oslo", "New York"]),
        ("a,b\nShell,1\nTotal,2\n", {}, ["Shell", "Total"]),
        (",a,b\n0,5,x\n1,6,y\n", {}, [5, 6]),
        ("a,2025,2026\nx,1,2\n", {}, ["x"]),
        ('a,b\n5" nail,1\nbolt,2\n', {}, ['5" nail', "bolt"]),
        ("a\n2001\nNV\n", {}, ["2001", "NV"]),
        ("a\n12345678901234567890\n", {}, ["12345678901234567890"]),
        ("a\nred\nNA\nNone\n", {}, ["red", None, "None"]),
        ("a\nDE\nNA\n", {}, ["DE", "NA"]),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_options_and_clues_settle_a_column(file, content, options, cells, either_parser):
    assert read_table(file(content), **options)["a"].to_list() == cells


@pytest.mark.parametrize(
    "options",
    [{"decimal": ";"}, {"separator": ";;"}, {"encoding": "nope"}, {"date_format": "dd/mm/yyyy"}],
)
def test_a_bad_option_is_named(file, options):
    with pytest.raises(InputError, match=next(iter(options))):
        read_table(file(CLEAN), **options)


@pytest.mark.parametrize(
    ("late", "last"), [("007", "007"), ("2.5", 2.5), ("n/a", None), ("é", "é"), ('"1,500"', 1500)]
)
def test_a_cell_far_below_the_sample_still_decides_the_type(file, late, last):
    content = "a,b\n" + "1,x\n" * (textfile.BLOCK // 2) + f"{late},x\n"
    assert read_table(file(content.encode("cp1252")))["a"][-1] == last


def test_a_models_kinds_keep_levels_and_read_codes_and_day_numbers(file):
    kinds = {"a": "text", "b": "number", "c": "date", "d": "number"}
    path = file("A,b,c,d,e\nNA,007,46234,,yes\n1.50,8,46234,,no\n")
    frame, _ = read_page(path, Reading(), kinds)
    day = datetime(2026, 7, 31)
    assert frame.rows() == [("NA", 7, day, None, "yes"), ("1.50", 8, day, None, "no")]


def test_a_bad_cell_is_named_with_its_line(file, either_parser):
    path = file('Title\n\na;b\n"x\ny";1,5\n\nz;-\nz;about 3\n')
    with pytest.raises(InputError, match=r'"about 3" in row 3 \(line 8\)'):
        open_table(path, kinds={"b": "number"}).values("b", "number")


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for position, row in enumerate(rows):
                sheet.write_row(position, 1, row)
    return path


def test_a_workbook_reads_as_the_clean_file(tmp_path):
    rows = [[], ["Sales"], EXPECTED.columns, *EXPECTED.rows(), [], ["Source: the tills"]]
    notes = [["Read me"], ["Sums are in euros."]]
    path = write_workbook(tmp_path / "t.xlsx", notes=notes, s=rows, spare=[])
    assert_frame_equal(read_table(path), EXPECTED)


def test_a_workbook_keeps_small_numbers_and_digits_stored_as_text(tmp_path):
    rows = [["a", "b"], [1e-12, "1"], [0.1234567890123, "2"], [1.044, "3"]]
    assert read_table(write_workbook(tmp_path / "t.xlsx", s=rows)).rows() == [*map(tuple, rows[1:])]


def test_a_workbook_of_several_tables_needs_a_sheet(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", One=[["a"], [1]], Two=[["b"], [2]])
    with pytest.raises(InputError, match=r'"One" and "Two".*--sheet'):
        read_table(path)
    with pytest.raises(InputError, match='Did you mean "Two"'):
        read_table(path, sheet="Twoo")
    assert read_table(path, sheet="two").to_dicts() == [{"b": 2}]


def edit_workbook(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))
    return path


def test_a_workbook_with_padded_numbers_is_read(tmp_path):
    path = edit_workbook(write_workbook(tmp_path / "t.xlsx", s=[["a"], [41]]), b">41<", b"> 41<")
    assert read_table(path)["a"].to_list() == [41]


def test_a_workbook_that_overstates_its_strings_is_refused(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", s=[["a"], [41]])
    with pytest.raises(InputError, match="more strings"):
        read_table(edit_workbook(path, b'uniqueCount="1"', b'uniqueCount="99999999999999"'))


def test_a_workbook_past_a_limit_is_refused_before_it_is_loaded(tmp_path, monkeypatch):
    path = write_workbook(tmp_path / "t.xlsx", s=[["a"], [41]])
    with pytest.raises(InputError, match="1,048,576 rows by 16,384 columns"):
        read_table(edit_workbook(path, b'"B2"', b'"XFD1048576"'))
    monkeypatch.setattr(workbook, "MAX_WORKBOOK", 1000)
    with pytest.raises(InputError, match="unpacks to more than"):
        read_table(path)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.xls"])
def test_a_file_that_is_not_what_its_name_says_is_refused(file, name):
    with pytest.raises(InputError, match=name):
        read_table(file(CLEAN, name))


@pytest.mark.parametrize("name", ["a [1]*.csv", "a [1]*.parquet"])
def test_a_name_is_no_pattern(tmp_path, name, flights):
    (flights.write_csv if name.endswith("csv") else flights.write_parquet)(tmp_path / name)
    assert read_table(tmp_path / name).equals(flights)


WORDS = st.text('ab é東,;"\n|=', max_size=6).map(lambda text: f"w{text}x")


@given(
    rows=st.lists(
        st.tuples(
            st.integers(-(10**17), 10**17),
            st.none() | WORDS,
            st.none() | st.floats(allow_nan=False),
            st.none() | st.dates(date(1900, 1, 1)),
        ),
        max_size=8,
    ),
    separator=st.sampled_from(textfile.SEPARATORS),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_what_polars_writes_is_read_back(tmp_path_factory, rows, separator, end):
    frame = pl.DataFrame([(1, "w", 0.5, date(2026, 1, 1)), *rows], list("abcd"), orient="row")
    path = tmp_path_factory.getbasetemp() / "written.csv"
    frame.write_csv(path, separator=separator, line_terminator=end)
    assert_frame_equal(read_table(path), frame, check_exact=True)


def damaged(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(content) + 1)
        piece = chance.choice([b"", chance.randbytes(1), *(bytes([b]) for b in b',;"\n\r 0.-/')])
        content[at : at + chance.choice([0, 1, 1, 1, 12])] = piece
    return bytes(content)


def test_a_damaged_text_file_is_read_or_refused(file, seeds=range(300)):
    samples = [v if isinstance(v, bytes) else v.encode() for v in VARIANTS.values()]
    kinds, refused = {"day": "date", "sum": "number", "open": "boolean"}, 0
    for seed in seeds:
        chance = random.Random(seed)
        path = file(damaged(chance.choice(samples), chance))
        try:
            written, frame, lines = read_with_cells(path, Reading(), kinds)
            assert len(written) == len(frame) == len(lines) == len(read_table(path))
        except InputError as error:
            assert "t.csv" in str(error)
            refused += 1
    assert 0 < refused < len(seeds)


def test_a_panic_of_a_reader_is_bad_input_but_an_interrupt_is_not(file):
    class Panic(BaseException):
        pass

    path = file(CLEAN)
    with pytest.raises(InputError, match=r"t\.csv: out of bounds"), opening(path):
        raise Panic("out of bounds")
    for other in (KeyboardInterrupt, ZeroDivisionError):
        with pytest.raises(other), opening(path):
            raise other


def test_an_absent_column_is_named_with_the_nearest_or_the_others():
    table = open_table({"amount": [1], "shop": ["a"]})
    with pytest.raises(InputError, match='Did you mean "amount"'):
        table.require(["amont"])
    with pytest.raises(InputError, match='Add it, or check the spelling against "amount"'):
        table.require(["shop", "day"], "which the model reads")
