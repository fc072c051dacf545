import re

import numpy as np
import pytest

from sbi_core.errors import SbiError
from sbi_core.simulation import delimited
from sbi_core.simulation.delimited import Delimited, Names
from sbi_core.simulation.sheets import Sheet


def read(text):
    arrays = Delimited.find(text, Names(["in_bed", "x", "T"], strict=["T"])).arrays()
    return {name: array.tolist() for name, array in arrays.items()}


@pytest.mark.parametrize(
    "text",
    [
        "day,in_bed\n1,0.5\n2,-1234.25\n",
        "day;in_bed\n1;0,5\n2;-1234,25\n",
        "day;in_bed\n1;0,5\n2;-1.234,25\n",
        'day,in_bed\n1,"0,5"\n2,"-1 234,25"\n',
        'day,in_bed\n1,.5\n2,"−1,234.25"\n',
        "day\tin_bed\n1\t5E-1\n2\t-1234.25",
        " day   in_bed \n  1    0.5 \n  2  -1234.25\n",
        "Day , In Bed ,\n1 , +0.5 ,\n2 , -1234.25 ,\n",
        "Boys, in_bed, 1978\n\nday,in_bed\n\n1,0.5\n,\n2,-1234.25\n\n",
        "# From the BMJ\nday,in_bed\n1,0.5\n# A weekend\n2,-1234.25\n",
        ",date,in_bed,t\n0,22 Jan,0.5,\n1,23 Jan,-1234.25,late\n",
        "In_bed,in_bed\n7,0.5\n7,-1234.25\n",
        "day,in_bed\n1,０．５\n2,－1234.25\n",
        "in_bed\n0,5\n-1234,25\n",
    ],
)
def test_files_as_people_save_them_read_alike(text):
    assert read(text) == {"in_bed": [0.5, -1234.25]}


@pytest.mark.parametrize("text", ["x\n1.234\n", "t,x\n0,1.234\n", "t;x\n0;1,2340\n"])
def test_three_decimals_are_read_where_they_are_clear(text):
    assert read(text) == {"x": [1.234]}


def test_whole_numbers_stay_exact_integers():
    assert read("x\n9007199254740993\nTRUE\n") == {"x": [2**53 + 1, 1]}


@pytest.mark.parametrize("quote", ["", '"'])
def test_entries_are_placed_by_their_index(quote):
    header = ",".join(f"{quote}x[{index}]{quote}" for index in ["1,0", "0,0", "1, 1", "0,1"])
    assert read(f"{header}\n3,1,4,2\n") == {"x": [[[1, 2], [3, 4]]]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,x\n1,3\n2,\n3,5\n", "line 3, column 'x' is empty"),
        ("t,x\n1,3\n2,\n", "line 3, column 'x' is empty"),
        ("x\n3\n\n5\n", "line 3, column 'x' is empty"),
        ('x\n""\n5\n', "line 2, column 'x' is empty"),
        ("t,x\n1,3\n2\n", "line 3 has only ['2']"),
        ("x,t\n1,3\n#N/A,4\n", "line 3, column 'x' holds '#N/A'"),
        ("t,x\n1,NaN\n", "line 2, column 'x' holds 'NaN'"),
        ("t,x\n1,1e999\n", "line 2, column 'x' holds '1e999'"),
        ("t,x\n1,3\nt,x\n2,4\n", "line 3, column 'x' holds 'x'"),
        ("t;x\n1;1.234\n", "line 2, column 'x' holds '1.234', which may mean 1.234 or 1234"),
        ("x\n1,234\n", "line 2, column 'x' holds '1,234', which may mean 1234 or 1.234"),
        ("t;x\n1;1,5\n2;2.5\n", "line 2, column 'x' has a decimal comma ('1,5'), but line 3"),
        ("t,x\n1,0,5\n", "line 2 has 3 cells"),
        ("t,x\n1,3\nTotal,3\n", "line 3, 'Total', is no data"),
        ("t,x\nday,boys\n1,3\n", "line 2, ['day', 'boys'], has no numbers. If those are units"),
        ("x,x\n1,2\n", "line 1 names 'x' twice"),
        ("x[1],x[2]\n1,2\n", "no column 'x[0]'"),
        ("t,x\n", "no row below the header"),
        ("\n", "the file is empty"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_place_and_the_cause(text, message):
    with pytest.raises(SbiError, match=re.escape(message)):
        read(text)


@pytest.fixture(params=["small", "large"])
def runs(request, tmp_path, monkeypatch):
    """Read a table of simulations. A large one takes another path, which must agree."""
    if request.param == "large":
        monkeypatch.setattr(delimited, "LARGE", 0)

    def read(text):
        (tmp_path / "runs.csv").write_text(text, encoding="utf-8")
        return Sheet(tmp_path / "runs.csv", ["t", "y"]).arrays(["t", "y"])

    return read


@pytest.mark.parametrize(
    "text",
    [
        "t,y[0],y[1]\n1,0.1234,inf\n2,,NaN\n",
        "Runs, of May\n\nT;y[0];y[1]\n1;0,1234;Inf\n2;NA;#N/A\n",
        "t;y[0];y[1]\n1;0.1234;inf\n2;;\n",
        "t,y[0],y[1]\n1,0.1234,inf\n,,\n2,nan,nan\n,,\n",
        "note,t,y[0],y[1]\na,1,0.1234,inf\n# b,7,7,7\nc,2,,\n",
    ],
)
def test_a_table_of_runs_reads_in_the_same_way_and_may_have_gaps(runs, text):
    np.testing.assert_equal(runs(text), {"t": [1, 2], "y": [[0.1234, np.inf], [np.nan] * 2]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,y\n1,2\n3,#DIV/0!\n", "runs.csv: line 3, column 'y' holds '#DIV/0!'"),
        ("t;y\n1;1.234\n", "may mean 1.234 or 1234"),
        ("id,t,y\na,1,2\nTotal,1,2\n", "'Total', is no data"),
        ("t,y\n1,2\n3\n", "line 3 has only"),
        ("t,yy\n1,2\n", "has no 'y'. Did you mean 'yy'"),
    ],
)
def test_a_doubtful_table_of_runs_is_refused(runs, text, message):
    with pytest.raises(SbiError, match=message):
        runs(text)


def test_a_very_wide_table_keeps_every_digit(runs):
    y = np.random.default_rng(0).normal(size=8000)
    header = ",".join(f"y[{index}]" for index in range(len(y)))
    assert np.array_equal(runs(f"t,{header}\n1,{','.join(map(str, y))}\n")["y"], [y])
