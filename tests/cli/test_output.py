from crossface.cli.console import print_table


def test_columns_line_up_whatever_the_cells_hold(capsys):
    print_table(("Name", "Score"), [("名前", "1.0"), ("a\x1b[2J", "-22.25"), ("short",)])
    assert capsys.readouterr().out.splitlines() == [
        "Name        Score",
        "─────────────────",
        "名前          1.0",
        "a\\x1b[2J   -22.25",
        "short",
    ]


def test_a_long_cell_is_whole_and_does_not_pad_the_other_rows(capsys):
    print_table(("Name", "Score"), [("x" * 5000, "1"), ("y", "2")])
    *_, long, short = capsys.readouterr().out.splitlines()
    assert long.split() == ["x" * 5000, "1"]
    assert len(short) < 300
