"""Tables on a narrow terminal."""

import pytest

from evals.report.document import Cell, Table
from recovery.cli.tables import print_table
from recovery.numbers import comparison


def figures(share):
    return {"estimate": share, "ci": [share - 0.023, share + 0.023]}


RESULTS = [
    {
        "test": "held out",
        "task": "multiplication",
        "encoding": name,
        "tokens": 17.6,
        "accuracy": figures(0.881),
        "accuracy_gain": gain,
        "log_smape": figures(0.901),
        "log_smape_gain": gain,
        "r_squared": r_squared,
    }
    for name, gain, r_squared in (("digits", None, 0.9989), ("place_role", figures(-0.841), -3))
]


@pytest.mark.parametrize("width", [50, 60, 79, 80, 81, 100, 200])
def test_no_word_figure_or_interval_of_a_comparison_is_broken(width, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(width))
    (table,) = comparison.tables({"results": RESULTS})
    print_table(table, titled=True)
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= width
    assert out.count("held out") == 1
    for row in table.rows:
        assert all(word in out.split() for word in row[:2])
        assert all(cell.text in out and cell.detail in out for cell in row[2:])
    assert set(" ".join(table.header).split()) <= set(out.split())
    # Every part names its rows.
    assert out.count("place_role") == out.count("Encoding")
    assert (out.count("Encoding") == 1) == (width == 200)


def test_a_name_wider_than_the_terminal_is_folded_and_not_cut(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "40")
    print_table(Table("", ["Name", "Score"], [["q" * 90, Cell("1.5", "1 to 2")]]))
    out = capsys.readouterr().out
    assert out.count("q") == 90
    assert "1.5" in out
