import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen.base.errors import InputError
from data_gen.base.tables import TableFile

CLEAN = "item,correct,note\n007,1,żółw\nNA,0,b\n"
LINES = (
    '{"item": "007", "correct": true, "note": "żółw"}\n'
    '{"item": "NA", "correct": false, "note": "b"}\n'
)


@pytest.fixture
def read(tmp_path):
    def values(content):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = TableFile(path).read(["item", "correct"], ["note"])
        return (
            table.labels("item").to_pylist(),
            table.booleans("correct").tolist(),
            table.text("note").to_pylist(),
        )

    return values


def parquet(**columns):
    sink = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), sink)
    return sink.getvalue()


SAVED = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    **{repr(mark): CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ")},
    **{repr(end): CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",,\n", "\n,,\n \n")},
    "title": 'Results "final\n\n' + CLEAN,
    "title with a comma": '"Results, final",,\n' + CLEAN,
    "gzip": gzip.compress(CLEAN.encode("utf-8-sig")),
    "title in a code page": "Wyniki są tu;;\n".encode("cp1250") + CLEAN.replace(",", ";").encode(),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "no last line end": CLEAN.rstrip(),
    "other columns": ",Note ,CORRECT,Item\n0,żółw,TRUE, 007\n1,b,False,NA\n",
    "floats": CLEAN.replace(",1,", ",1.0,").replace(",0,", ",0.00,"),
    "Polish": "item;correct;note\n007;PRAWDA;żółw\nNA;0,0;b\n",
    "quoted": '"item","correct","note"\n"007","1","żółw"\n"NA","0","b"\n',
    "lines": LINES,
    "lines, carriage returns": LINES.replace("\n", "\r"),
    "lines, UTF-16": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "lines, joined": "\ufeff" + LINES.replace("}\n{", "}\n\ufeff{"),
    "lines, mixed": LINES.replace("true", "1.0").replace('"correct": false', '"Correct": "no"'),
    "array": json.dumps([json.loads(line) for line in LINES.splitlines()], indent=2),
    "parquet": parquet(
        Item=pa.array(["007", "NA"]).dictionary_encode(), correct=[1.0, 0.0], note=["żółw", "b"]
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_how_a_table_was_saved_changes_nothing(read, name):
    assert read(SAVED[name]) == (["007", "NA"], [True, False], ["żółw", "b"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("item,correct\n\n", "has no rows"),
        ("item;score\na;1\n", "no column correct; found 'item', 'score'"),
        ("item,correct,Correct\na,1,0\n", "row 1: correct appears twice"),
        ("a,1,x\nitem,correct,note\nz,0,y\n", "row 1: this looks like data"),
        ("title\n\n" + CLEAN + "\nc,2,x\nd,-1,x\n", r"row 7: correct is '2' \(the first of 2"),
        (CLEAN + 'c,1,"two\nlines"\nd,maybe,x\n', "row 5: correct is 'maybe'"),
        (CLEAN + 'c,"1,000",x\n', "row 4: correct is '1,000'"),
        (CLEAN + "c\n", "row 4: correct is empty"),
        (CLEAN + ",,stray\n", "row 4: item is empty"),
        (CLEAN + "c,0,5,x\n", "row 4: it has 4 cells, but the header has 3"),
        (CLEAN + 'c,1,"open\nd,0,x\n', "row 4: a quoted cell is not closed"),
        (CLEAN + 'c,1,"open\nd,0,"x\n', "row 4: a quoted cell is not closed"),
        (CLEAN.encode("cp1250"), "row 2: note is not UTF-8"),
        (CLEAN.encode("utf-16")[:-1], "not whole UTF-16"),
        (LINES + '\n{"item": "c", "corr', "line 4: not valid JSON"),
        (LINES + '{"item": "c", "correct": null}', "line 3: correct is empty"),
        (LINES + '{"item": "c", "correct": NaN}', "line 3: correct is empty"),
        (LINES + '{"item": "c", "correct": true, "correct": false}', "line 3: .* appears twice"),
        (LINES.replace("true", 'true, "Correct": false'), "correct appears twice"),
        ("# run 7\n" + LINES, "line 1: not valid JSON"),
        ("b,maybe\n" + CLEAN, "row 1: this looks like data"),
        (gzip.compress(CLEAN.encode())[:-9], "not a whole gzip file"),
        (LINES + "[1]", "line 3: this is not a JSON object"),
        (LINES + "null", "line 3: this is not a JSON object"),
        (LINES.replace("correct", "score"), "no column correct"),
        (parquet(item=["a", "b"], correct=[True, None]), "row 2: correct is empty"),
        (parquet(item=[{"a": 1}], correct=[True]), "item holds struct"),
        (parquet(item=["a"], correct=[True])[:-9], "not a whole Parquet file"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_does_not_fit_is_refused_with_its_place(read, content, message):
    with pytest.raises(InputError, match=f"table.*{message}"):
        read(content)


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match="Give a CSV"):
            TableFile(path)


def test_numbers_take_a_decimal_comma_and_a_typographic_minus(tmp_path):
    path = tmp_path / "table"
    path.write_text("x;y\n−1,5;2.0\n-2.5E-1;1.234,5\n")
    table = TableFile(path).read(["x", "y"])
    assert table.numbers("x").tolist() == [-1.5, -0.25]
    with pytest.raises(InputError, match=r"row 3: y is '1\.234,5'"):
        table.numbers("y")
    with pytest.raises(InputError, match=r"row 2: x .* whole number"):
        table.integers("x")


CELLS = st.text('a1ż ,;"\n\t\\', max_size=5)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6))
def test_what_the_csv_and_json_libraries_write_is_read_back(tmp_path_factory, rows):
    path, text = tmp_path_factory.mktemp("written") / "table", io.StringIO()
    csv.writer(text).writerows([["n", "a", "b"], *(("x", *row) for row in rows)])
    for content in (text.getvalue(), "".join(json.dumps({"a": a, "b": b}) + "\n" for a, b in rows)):
        path.write_bytes(content.encode())
        table = TableFile(path).read(["a", "b"])
        assert list(zip(*(table.text(name).to_pylist() for name in "ab"), strict=True)) == rows


def test_a_fault_in_a_field_that_is_not_read_does_no_harm(read):
    lines = LINES.encode().replace(b"}", b', "x": "\xff", "y": 1, "y": {"z": 1, "z": 2}}')
    assert read(lines) == read(LINES)
    assert read(CLEAN.encode().replace(b"\n", b",\xff\n")) == read(CLEAN)
