"""How `results` shows and sorts rows."""

import csv
import io
import json
import math

import pytest

from cli.plugin import run
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.results import Row


@pytest.fixture
def results(monkeypatch):
    def show(rows, *flags, warning=None):
        monkeypatch.setattr(Connection, "run", lambda _self, _work: (rows, warning))
        return run("results", "sweep", *flags)

    return show


def done(*values):
    return [Row(index, "succeeded", result=value) for index, value in enumerate(values)]


def strict(result):
    return [json.loads(line, parse_constant=pytest.fail) for line in result.stdout.splitlines()]


def cells(result):
    return list(csv.reader(io.StringIO(result.stdout_bytes.decode(), newline="")))


def order(results, rows, key):
    return [row["index"] for row in strict(results(rows, "-o", "json", "--sort", key))]


def test_the_table_has_a_column_for_each_param_and_key_and_no_control_character(results):
    rows = [
        Row(0, "succeeded", {"LR": "0.1"}, None, 12.04, {"val": {"loss": 0.123456789}, "a\x1b[2J": "x\x07\ny"}),
        Row(1, "failed", {"LR": "1"}, "exit code 3", 2.5),
    ]

    assert results(rows).stdout.splitlines() == [
        "index  LR   state      seconds  val.loss  a     reason",
        "0      0.1  succeeded  12       0.123457  x? y  -",
        "1      1    failed     2.5      -         -     exit code 3",
    ]


def test_json_is_strict_whatever_a_result_holds(results):
    odd = {"a": math.nan, "b": [math.inf, -math.inf], "NaN": 'say \\"NaN" \ud800', "big": 10**1000}

    [row] = strict(results(done(odd), "-o", "json"))

    assert list(row) == ["index", "params", "state", "reason", "seconds", "result"]
    assert row["result"] == odd | {"a": "NaN", "b": ["Infinity", "-Infinity"]}


@pytest.mark.parametrize("output", ["text", "json", "csv"])
def test_the_deepest_result_that_fits_is_shown(results, output):
    deep = [math.nan]
    for _ in range(1015):
        deep = [deep]

    assert "[[[[" in results(done({"a": deep}), "-o", output, "--sort", "a").stdout


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", "\tx", "\rx", "\n=x", " =x", '=a,"b"', "\uff1dx"])
def test_csv_holds_no_formula(results, text):
    rows = [Row(0, "failed", {"P": text}, text, None, {text: text})]

    header, row = cells(results(rows, "-o", "csv"))

    assert header == ["index", "P", "state", "reason", "seconds", f"'{text}"]
    assert row == ["0", f"'{text}", "failed", f"'{text}", "", f"'{text}"]


def test_csv_keeps_numbers_and_quotes_the_rest(results):
    rows = [Row(0, "succeeded", {"P": "-1e-3"}, None, 1.5, {"a": -0.123456789, "b": [1, "x"], "c": 'x\r"y"\x1b'})]

    assert cells(results(rows, "-o", "csv"))[1] == [
        *("0", "-1e-3", "succeeded", "", "1.5"),
        *("-0.123456789", '[1, "x"]', 'x\r"y"?'),
    ]


def test_names_that_clash_get_columns_of_their_own(results):
    result = {"x": 1, "index": 2, "params.x": 3, "a.b": 4, "a": {"b": 5}, "=": 6, "'=": 7}

    header, row = cells(results([Row(0, "succeeded", {"x": "p", "state": "q"}, result=result)], "-o", "csv"))

    assert dict(zip(header, row, strict=True)) == {
        **{"index": "0", "params.x": "p", "params.state": "q", "state": "succeeded", "reason": "", "seconds": ""},
        **{"result.x": "1", "result.index": "2", "result.params.x": "3", "result.a.b": "4", "result.a.b#2": "5"},
        **{"'=": "6", "'=#2": "7"},
    }


def test_numbers_sort_before_text_and_missing_values_last_in_both_directions(results):
    values = [math.nan, "b", 10**400, None, 2, -math.inf, [1], 2.0]
    rows = [*done(*({"v": {"x": value}} for value in values)), Row(8, "failed")]

    assert order(results, rows, "v.x") == [5, 4, 7, 2, 6, 1, 0, 3, 8]
    assert order(results, rows, "-v.x") == [2, 4, 7, 5, 1, 6, 0, 3, 8]


def test_params_sort_as_numbers_and_a_prefix_settles_a_clash(results):
    rows = [Row(i, "succeeded", {"LR": lr}, None, -i, {"LR": i}) for i, lr in enumerate(["10", "9", "1e-3", "auto"])]

    assert order(results, rows, "params.LR") == [2, 1, 0, 3]
    assert order(results, rows, "-result.LR") == order(results, rows, "seconds") == [3, 2, 1, 0]
    assert "by the column result.LR; for the other of that name, write --sort params.LR" in (
        results(rows, "--sort", "LR").stderr
    )


def test_an_unknown_key_is_an_error_only_once_there_is_a_result(results):
    refused, early = results(done({"loss": 1}), "--sort", "los"), results([Row(0, "active")], "--sort", "loss")

    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "no task has 'los'; the keys are index, state, seconds, reason, loss" in refused.stderr
    assert (early.exit_code, len(early.stdout.splitlines())) == (0, 2)


def test_results_that_cannot_be_shown_are_counted(results):
    rows = [Row(index, "succeeded", reason="too large", result_problem="too large") for index in (3, 4)]

    assert results(rows, "-o", "json").stderr == "warning: 2 results cannot be shown; that of task 3: too large\n"
    assert results(done({}), warning="a quota refused them\nTo see").stderr == "warning: a quota refused them\n"


@pytest.mark.parametrize("output", ["text", "csv"])
def test_ten_thousand_rows_that_each_have_a_key_of_their_own_share_one_column(results, output):
    rows = done(*({"loss": -index, f"k{index}": 1} for index in range(10_000)))

    lines = results(rows, "-o", output, "--sort", "loss").stdout.splitlines()

    assert (len(lines), lines[1][:4]) == (10_001, "9999")
    assert "k9999" in lines[1]
    assert "k9999" not in lines[0]
