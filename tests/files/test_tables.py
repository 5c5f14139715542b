import csv
import io
import random
import stat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from crossface.errors import InputError
from crossface.tables import read_table, write_table

CLEAN = "name,score\n007,0.5\n7,-1.25\nNA,3\n1e3,0.001\nJosé Müller,2\n"
NAMES = ["007", "7", "NA", "1e3", "José Müller"]
SCORES = [0.5, -1.25, 3, 0.001, 2]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t.csv"

    def write_and_read(content, required=("name", "score"), **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, required, **options)

    return write_and_read


def workbook(*pages):
    book, stream = Workbook(), io.BytesIO()
    for rows in pages:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(stream)
    return stream.getvalue()


TWINS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "header case": CLEAN.replace("name,score", " Name , SCORE"),
    "title": 'Scores; the "best, 2024\n\n' + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n , \n"),
    "rows of separators": CLEAN + ",\n,\n",
    "extra column": CLEAN.replace("\n", ",note\n"),
    "trailing separator": CLEAN.replace("3\n", "3,,\n"),
    "quotes": '"' + CLEAN.replace(",", '", "').replace("\n", '" \n"')[:-1],
    "typographic minus": CLEAN.replace("-", "−"),
    "workbook": workbook(
        [["Read me"]],
        [
            ["Title"],
            [],
            [None, "Name", "Score"],
            *([None, 7 if n == "7" else n, s] for n, s in zip(NAMES, SCORES, strict=True)),
        ],
    ),
}


@pytest.mark.parametrize("form", TWINS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    table = read(TWINS[form])
    assert table.text("name") == NAMES
    assert table.numbers("score").tolist() == SCORES


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["é", "Ørsted ½", "ñ_ç’s", "ÄÖÜß €", "§±µ°×÷¿¡"])
def test_short_accented_text_is_decoded_exactly(read, name, encoding):
    assert read(f"name,score\n{name},1\n".encode(encoding)).text("name") == [name]


@pytest.mark.parametrize(
    ("content", "first", "last"),
    [
        ("-1 0.25\n1   2\n", ["-1", "1"], [0.25, 2]),
        ("-1 0,25\n1 2\n", ["-1", "1"], [0.25, 2]),
        ("-1,0.25\n1,2\n", ["-1", "1"], [0.25, 2]),
        ("-1, 0.25\n1, 2\n", ["-1", "1"], [0.25, 2]),
        ("-1;0,25;\n1;2;\n", ["-1", "1"], [0.25, 2]),
        ("Run 12\n# note 1\na b x 0.25\n# more\nc d y 2\n", ["a", "c"], [0.25, 2]),
        ("0,25\n2\n", ["0,25", "2"], [0.25, 2]),
        (workbook([["Scores"], [-1, 0.25], [1, 2]]), ["-1", "1"], [0.25, 2]),
    ],
    ids=range(8),
)
def test_a_file_without_a_header_has_numbered_columns(read, content, first, last):
    table = read(content, headerless=True)
    assert not table.has_header
    assert table.text("1") == first
    assert table.numbers(table.columns[-1]).tolist() == last


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("name,score\n,\n", "no rows"),
        ("name;points\na;1\n", "no column 'score'.*name, points"),
        ("name,score,Score\na,1,2\n", "two columns"),
        ("Title\nname,score\n\na,0,5\n", "row 4: 3 cells"),
        ('name,score\na,1\n"b,2\nc,3\n', "row 3: a quotation mark"),
        ('name,score\n"a\nb",1\nc,high\n', "row 4: 'high'"),
        ("name;score\na;1,234\nb;12\n", "row 2: '1,234'.*thousands"),
        ("name;score\na;0.5\nb;0,25\n", "row 3: '0,25'"),
        (b"\x89PNG\r\n\x1a\n\0\0", "neither text nor a workbook"),
        (TWINS["workbook"][:900], "damaged"),
        (workbook([["name", "score"], ['a;"\nb', 1], [], ["c", "high"]]), "row 4: 'high'"),
    ],
    ids=range(12),
)
def test_bad_input_names_the_file_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        read(content).numbers("score")


def test_limits_are_enforced(read, tmp_path):
    assert len(read("name,score\n" + "a,1\n" * 50, max_rows=50)) == 50
    with pytest.raises(InputError, match="over 50 rows"):
        read("name,score\n" + "a,1\n" * 51, max_rows=50)
    with (tmp_path / "vast.csv").open("wb") as sparse:
        sparse.truncate(10**12)
    with pytest.raises(InputError, match="GB are free"):
        read_table(tmp_path / "vast.csv", ["score"])


@pytest.mark.parametrize("content", ["a b x n/a\nc d y 1\n", "#DIV/0!\n2\n"])
def test_a_first_entry_with_no_value_is_not_taken_for_a_title(read, content):
    table = read(content, headerless=True)
    assert np.isnan(table.numbers(table.columns[-1])).tolist() == [True, False]


@pytest.mark.parametrize("content", ["1,oops\n-1,0.2\n", workbook([[1, "oops"], [1, 2]])], ids="ab")
def test_a_bad_first_entry_is_not_taken_for_a_title(read, content):
    table = read(content, headerless=True)
    assert len(table) == 2
    with pytest.raises(InputError, match="row 1: "):
        table.numbers(table.columns[-1])


ODD_LINES = {
    ",": ["", ",,", " , ,", "é,名,1", " s1 , b,2", "s1,b", "s1,b,3,,", "#s,b,4", "s,,", "x" * 2000],
    " ": ["", "   ", "# a note", "s1  b 2", "s1\tb 3", " s1 b 4", "s1 b 5 ", "s1\xa0b 6"],
}


@pytest.mark.parametrize(("separator", "quoted"), [(",", False), (",", True), (" ", False)])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_long_file_reads_as_it_does_line_by_line(read, separator, quoted, end):
    rng = random.Random(0)
    rows = ((f"s{i // 70}", "abcdefgh"[: i % 7 + 1], f"{rng.random()}") for i in range(60_000))
    lines = list(map(separator.join, rows))
    lines[15_000:25_000:1000] = (ODD_LINES[separator] * 2)[:10]
    if quoted:
        lines[40_000::50] = ['"s,\n1",b,7'] * 400
    expected, number = [], 2
    for line in lines:
        cells = next(csv.reader([line]), []) if separator == "," else line.split()
        if "".join(cells).strip() and not line.startswith("# "):
            expected.append([number, *(cell.strip() for cell in [*cells, "", ""][:3])])
        number += 1 + line.count("\n")
    numbers, names, notes, scores = map(list, zip(*expected, strict=True))

    header = "name,note,score" if separator == "," else "A title"
    table = read(end.join([header, *lines]), headerless=True)
    for column, cells in zip(table.columns, (names, notes), strict=False):
        codes, labels = table.labels(column)
        assert labels == list(dict.fromkeys(cells))
        assert [labels[code] for code in codes] == table.text(column) == cells
    values = [float(score or "nan") for score in scores]
    np.testing.assert_array_equal(table.numbers(table.columns[2]), values)
    for index in [*range(0, len(numbers), 499), len(numbers) - 1]:
        assert table.where(index).endswith(f"row {numbers[index]}")


@seeded
@given(
    st.lists(
        st.tuples(st.text('ab7 ,;\t"\n#é名', max_size=6), st.floats(allow_nan=False)), min_size=1
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_whatever_the_csv_module_writes_is_read_back(read, rows, separator, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("name", "score"), *rows])
    table = read(text.getvalue().encode(encoding))
    assert [name.split() for name in table.text("name")] == [name.split() for name, _ in rows]
    assert table.numbers("score").tolist() == [score for _, score in rows]


@pytest.mark.parametrize("form", ["semicolons", "utf-16", "quotes", "workbook", "bare"])
def test_a_damaged_file_gives_a_table_or_one_clear_line(read, form):
    whole = TWINS.get(form, "a b x 0.5\nc d y 1\n-1 0,5\n1,2\n")
    whole = whole if isinstance(whole, bytes) else whole.encode()
    rng, messages = random.Random(0), []
    for _ in range(150):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 1)] = rng.choice(
                [b'"', b"\n", b",", b" ", b"#", b"\t", rng.randbytes(1)]
            )
        try:
            table = read(bytes(data), headerless=True)
            assert len(table.text(table.columns[0])) == len(table.numbers(table.columns[-1])) > 0
        except InputError as error:
            messages.append(str(error))
    assert messages
    assert all("t.csv" in message and "\n" not in message for message in messages)


def test_written_text_is_no_formula_and_is_private(tmp_path):
    path = tmp_path / "out.csv"
    write_table(path, ["name", "score"], [["=1+1", -0.5], ["-1", 1], [" @x", 2], ["a\r=b", 3]])
    table = read_table(path, ["name"])
    assert table.text("name") == ["'=1+1", "-1", "' @x", "a\n=b"]
    assert table.numbers("score").tolist() == [-0.5, 1, 2, 3]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
