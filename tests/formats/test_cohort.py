import csv
import io

import numpy as np
import pytest
from openpyxl import Workbook

from neurorad import InputError
from neurorad.core.clinical import clinical_value
from neurorad.core.manifest import ClinicalVariable
from neurorad.formats.cohort import Case, read_cohort
from neurorad.formats.tables import write_table

CLEAN = "id,site,flair,mask,age,c3\n007,Zürich,a/flair.nii,a/mask.nii,48,1.26\n12,,b/flair.nii,,61,\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "cohort"
        if isinstance(content, Workbook):
            content.save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cohort(path)

    return load


@pytest.fixture
def cases(tmp_path):
    return (
        Case("007", "Zürich", tmp_path / "a/flair.nii", tmp_path / "a/mask.nii", {"age": "48", "c3": "1.26"}),
        Case("12", None, tmp_path / "b/flair.nii", None, {"age": "61", "c3": ""}),
    )


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "letter case": CLEAN.replace("id,site,flair,mask,age", "ID,Site,FLAIR,Mask,AGE"),
    "image for flair": CLEAN.replace(",flair,", ",image,"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": CLEAN.replace("Zürich", '"Zürich"').replace("id", '"id"'),
    "empty rows and columns": "\n" + "".join(f",{line},,\n,,,\n" for line in CLEAN.splitlines()),
    "title": "Glioma study, 2024\nID,S-17\n\n" + CLEAN,
    "short row": CLEAN.removesuffix(",\n"),
    "repeated header": CLEAN.replace("\n12", "\nid,site,flair,mask,age,c3\n12"),
    "total": CLEAN + "Total,,,,109,1.26\nMean:,,,,54.5,\n",
    "full-width": CLEAN.replace("id,", "\uff29\uff24,").replace("007", "\uff10\uff10\uff17"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "NA for no file": CLEAN.replace(",,61", ",NA,61"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_saved_in_any_ordinary_way_gives_the_same_cohort(load, cases, text):
    cohort = load(text)
    assert cohort.columns == ("id", "site", "flair", "mask", "age", "c3")
    assert cohort.cases == cases


@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
@pytest.mark.parametrize("site", ["北京", "首都医科大学附属北京佑安医院"])
def test_chinese_text_is_read_as_excel_saves_it(load, encoding, site):
    (case,) = load(f"id,site,年龄\n007,{site},48\n合计,,48\n".encode(encoding)).cases
    assert (case.site, case.values) == (site, {"年龄": "48"})


@pytest.mark.parametrize(
    ("heading", "encoding"),
    [*((text, "cp1252") for text in ("b12 µg", "größe", "t °c", "âge", "m²")), ("rië dôvâ-daçvülö", "utf-8")],
)
def test_western_signs_are_not_taken_for_chinese(load, heading, encoding):
    (case,) = load(f"id,note,{heading}\n007,{heading},48\n".encode(encoding)).cases
    assert case.values["note"] == heading


def test_repeated_ids_missing_files_and_text_for_a_number_are_reported_together(tmp_path):
    (tmp_path / "here").touch()
    table = tmp_path / "cohort.csv"
    table.write_text("id,flair,c3\nDoe,here,<0.05\nDoe,gone,NA\nRoe,,haemolysed\nPoe,lost,see notes\n")
    with pytest.raises(InputError) as raised:
        read_cohort(table, files=["flair"], variables=[ClinicalVariable(name="C3", unit="g/L")])
    assert str(raised.value) == (
        "The table repeats an id in rows 2 and 3; give each patient one row. The flair file does not exist "
        "in row 3, row 5; paths are relative to the table. In row 4, C3 is not a number; give a value in "
        "g/L. See also row 5."
    )


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *{"<0.05": 0.05, "> 330": 330, "≤1,5": 1.5, "\uff1c\uff10\uff0e\uff15": 0.5}.items(),
        *{"YES": 1, "no": 0, "m": 1, "Female": 0, "男": 1}.items(),
    ],
)
def test_limits_full_width_digits_and_two_way_words_become_numbers(cell, value):
    assert clinical_value(ClinicalVariable(name="x"), cell) == value


@pytest.mark.parametrize("cell", ["M", "no", "10³"])
def test_a_word_or_a_power_is_no_measurement(cell):
    with pytest.raises(InputError):
        clinical_value(ClinicalVariable(name="age", unit="year"), cell)


def test_short_rows_are_read_where_a_program_drops_only_the_empty_cells_at_the_end(load):
    cases = load("id,a,b,c\n1,5,6,7\n2,,6\n3,5\n").cases
    assert [list(case.values.values()) for case in cases] == [["5", "6", "7"], ["", "6", ""], ["5", "", ""]]


def test_rows_may_end_in_a_separator_where_one_shows_that_no_number_was_split(load):
    assert load("id,c3,age\nDoe,1,54,\nRoe,1.2,60,\n").cases[0].values == {"c3": "1", "age": "54"}


def test_decimal_commas_stay_in_their_cell(load):
    assert load("id;c3;c4\n1;1,26;0,3\n").cases[0].values == {"c3": "1,26", "c4": "0,3"}


def test_a_workbook_gives_what_its_cells_show(load, cases):
    workbook = Workbook()
    workbook.active.append(["Notes come first"])
    hidden, sheet = workbook.create_sheet(), workbook.create_sheet()
    hidden.append(["id", "old"])
    hidden.sheet_state = "hidden"
    for row in (
        ["Glioma study"],
        [],
        ["ID", "site", "flair", "mask", "age", "c3"],
        [7, "Zürich", "a\\flair.nii", "a\\mask.nii", 48.0, 1.26],
        [12, None, "b/flair.nii", None, 61],
    ):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    assert load(workbook).cases == cases


def test_a_percentage_keeps_its_sign_and_an_uncalculated_formula_is_not_blank(load):
    workbook = Workbook()
    workbook.active.append(["id", "share", "age"])
    workbook.active.append([1, 0.07, "=2024-1970"])
    workbook.active["B2"].number_format = "0%"
    assert load(workbook).cases[0].values == {"share": "7%", "age": "=2024-1970"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("patient,age\nDoe,54\n", "no column named id"),
        ("id,age\n", "no rows"),
        ("id,age\nDoe,54\n\nRoe,60\nDoe,54\n", "repeats an id in rows 2 and 5"),
        ("id,age\nDoe,54\n,60\n", "Row 3 of the table has no id"),
        ("id,c3,age\nDoe,1,26,54\n", "Row 2 of the table has more cells"),
        ("id,c3,age,note\nRoe,1.1,60,\nDoe,1,26,54,\n", "Row 3 of the table has more cells"),
        ("id,c3,age,note\nRoe,1,1,60,\nDoe,1,26,54,\n", "Row 2 of the table has more cells"),
        ("id,c3,c4,age\nDoe,1.2,54\n", "fewer cells than its header in row 2"),
        ("id,c3,c4,age\nRoe,1.1,0.3,60\nDoe,1.2,54\n", "fewer cells than its header in row 3"),
        ("id,age,note\nRoe,60,\nDoe,54\n", "fewer cells than its header in row 3"),
        ("id,flair,Image\nDoe,a,b\n", "more than one 'flair' column"),
        ('id,note\nDoe,"see scan\nRoe,none\n', "quotation mark"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "save it as xlsx"),
        (b"PK\3\4 cut off", "not a readable xlsx"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused_with_the_cause_and_no_id(load, content, cause):
    with pytest.raises(InputError, match=cause) as raised:
        load(content)
    assert "Doe" not in str(raised.value)


def test_a_missing_table_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="cannot be opened"):
        read_cohort(tmp_path / "absent.csv")


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        ("=1+1", "'=1+1"),
        ("+SUM(A1)", "'+SUM(A1)"),
        ("-2+3", "'-2+3"),
        ("@A1", "'@A1"),
        ("\r=1", "' =1"),
        ("a;=1", "a;'=1"),
        ("left-sided, large", "left-sided, large"),
        (np.float64(-1.5e-07), "-1.5e-07"),
        ("-3", "-3"),
        ("-1,5", "-1,5"),
        ("-", "-"),
        (None, ""),
    ],
)
def test_written_text_is_never_a_formula_and_numbers_stay_numbers(cell, written):
    stream = io.StringIO()
    write_table(stream, [{"id": "1", "=column": cell}])
    assert list(csv.reader(stream.getvalue().splitlines())) == [["id", "'=column"], ["1", written]]


def test_a_written_file_has_every_rows_columns_and_a_mark_only_where_excel_needs_one(tmp_path):
    write_table(tmp_path / "out.csv", [{"id": "a", "error": "none"}, {"id": "b", "risk": 0.25}])
    assert (tmp_path / "out.csv").read_bytes() == b"id,error,risk\na,none,\nb,,0.25\n"
    write_table(tmp_path / "out.csv", [{"id": "ü"}])
    assert (tmp_path / "out.csv").read_bytes() == b"\xef\xbb\xbfid\n\xc3\xbc\n"


def test_a_written_table_reads_back_as_it_was(tmp_path):
    values = {"a": "-", "b": "-1,5", "c": "-2 mmol/L", "d": "++", "e": "x;=1", "f": "'t Hart"}
    write_table(tmp_path / "out.csv", [{"id": "-7b", **values}])
    assert read_cohort(tmp_path / "out.csv").cases == (Case("-7b", None, None, None, values),)


def test_another_column_can_be_the_id_of_a_table_that_has_one(tmp_path):
    (tmp_path / "sheet.csv").write_text("No,ID,age\n1,A,54\n")
    (case,) = read_cohort(tmp_path / "sheet.csv", id_column="No").cases
    assert (case.id, case.values) == ("1", {"original id": "A", "age": "54"})


@pytest.mark.parametrize(
    ("number_format", "text"),
    [
        ('"P"000', "P017"),
        (r"\P\-0", "P-17"),
        ('"S0"General', "S017"),
        ('00-000"b"', "00-017b"),
        ('0" years"', "17"),
        ("#,##0.00", "17"),
    ],
)
def test_a_number_formatted_as_a_code_reads_as_excel_shows_it(load, number_format, text):
    workbook = Workbook()
    workbook.active.append(["id"])
    workbook.active.append([17])
    workbook.active["A2"].number_format = number_format
    assert load(workbook).cases[0].id == text
