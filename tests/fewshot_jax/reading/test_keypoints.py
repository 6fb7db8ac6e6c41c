import json

import numpy as np
import pytest
import scipy.io

from fewshot_jax.errors import InputError
from fewshot_jax.reading.keypoints import read_keypoints

POINTS = [[10.5, 20], [1500, 40.25]]
LABELME = {
    "imageWidth": 2000,
    "imageHeight": 100,
    "shapes": [
        {"label": "eye", "shape_type": "point", "points": POINTS[:1]},
        {"label": "cat", "shape_type": "polygon", "points": [[1, 1], [5, 1], [5, 5]]},
        {"label": "box", "shape_type": "rotation", "points": [[1, 1], [5, 1], [5, 5], [1, 5]]},
        {"label": "ear", "shape_type": "point", "points": POINTS[1:]},
    ],
}


def read(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    return read_keypoints(tmp_path / name, 2000, 100)


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        ("a.csv", "10.5,20\n1500,40.25\n", "1 2"),
        ("a.txt", "# x y\n1.05e+01  20\n\n1500 40.25", "1 2"),
        ("a.csv", "10,5;20\n1500;40,25\n", "1 2"),
        ("a.csv", "\ufeffMy cat;;\r\nY; Name ;X\r\n20;eye;10,5\r\n;;\r\n40,25;ear;1500", "eye ear"),
        ("a.csv", " ,Area,X,Y\n1,0,10.5,20\n2,0,,\n3,0,1500,40.25\n", "1 3"),
        ("a.csv", "name,x,y\n#1,10.5,20\n#2,1500,40.25\n", "#1 #2"),
        ("a.csv", "# y,x\n20,10.5\nnan,nan\n40.25,1500\n", "1 3"),
        ("a.csv", '"","x","y"\n"1",10.5,20\n"2",NA,NA\n"3",1500,40.25\n', "1 3"),
        ("a.csv", "10.5,20\n-1,-1\n1500,40.25\n", "1 3"),
        ("a.csv", "x,y,v\n10.5,20,2\n0,0,0\n1500,40.25,1\n", "1 3"),
        ("a.txt", "# x y v\n10.5 20 1.0e+00\n0 0 0.0e+00\n1500 40.25 0.5\n", "1 3"),
        ("a.csv", "keypoint,x,y,Visible\na,10.5,20,TRUE\nb,5,5,FALSE\nc,1500,40.25,\n", "a c"),
        *(
            ("a.csv", f"x;y;visible\n10,5;20;{shown}\n5;5;{hidden}\n1500;40,25;{shown}", "1 3")
            for shown, hidden in (("Y", "N"), ("visible", "hidden"), ("WAHR", "FALSCH"), (2, -1))
        ),
        ("a.csv", 'x,y,note\n10.5,20,"two\nlines"\n"1500" ,40.25\n', "1 2"),
        ("a.txt", "x\ty\n10.500\t20.000\n1500.000\t40.250\n", "1 2"),
        ("a.txt", "# row col\n20 10.5\n40.25 1500\n", "1 2"),
        ("a.csv", "row,column,x,y\n1,1,10.5,20\n1,2,1500,40.25\n", "1 2"),
        ("a.txt", "10,5 20\n1500 40,25\n", "1 2"),
        ("a.csv", "The x and y of my cat\nx,\ty,notes; more\n10.5,20\n1500,40.25\n", "1 2"),
        ("a.csv", "Area, in mm;x;y\n1;10,5;20\n2;1500;40,25\n", "1 2"),
        ("a.json", json.dumps(POINTS), "1 2"),
        ("a.json", json.dumps(LABELME), "eye ear"),
        ("a.json", json.dumps(LABELME).replace('"point"', '"keypoint"'), "eye ear"),
        ("a.json", json.dumps({"shapes": [{"shape_type": "Points ", "points": POINTS}]}), "1 2"),
    ],
)
def test_each_form_gives_the_same_points(tmp_path, name, text, names):
    found = read(tmp_path, name, text)
    assert (found.names, found.xy.tolist()) == (names.split(), POINTS)


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("x,y\n10.5,20\n,\n1500,40.25\n", True),
        ("x,y\n,\n10.5,20\n1500,40.25\n", True),
        ("10.5,20\n\n1500,40.25\n", True),
        ("Title\n\nx,y\n10.5,20\n1500,40.25\n,\n", False),
        ("id,x,y\n1,10.5,20\n,,\n2,1500,40.25\n", False),
    ],
)
def test_an_empty_line_that_could_be_a_hidden_point_is_warned_of(tmp_path, caplog, text, warns):
    assert read(tmp_path, "a.csv", text).names == ["1", "2"]
    assert ("take no number" in caplog.text) == warns


@pytest.mark.parametrize("key", ["kps", "pts_coord"])
def test_hidden_points_of_a_matlab_file_keep_their_numbers(tmp_path, key):
    points = np.array([POINTS[0], [np.nan, np.nan], POINTS[1]])
    box = {"bbox": [[1], [2], [3], [4]]}  # A column will do.
    scipy.io.savemat(tmp_path / "a.mat", {key: points if key == "kps" else points.T, **box})
    found = read_keypoints(tmp_path / "a.mat", 2000, 100)
    assert (found.names, found.xy.tolist()) == (["1", "3"], POINTS)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "", "no visible point"),
        ("a.csv", "1,10,20\n", "header that names"),
        ("a.csv", "#N/A,20\n30,40\n", "Line 1 .* not a point"),
        ("a.csv", "10,20\n30 40\n", "Line 2 .* not a point"),
        ("a.csv", "10,20\n30,40,1\n", "Line 2 .* not a point"),
        ("a.csv", "x,y\n10,5,20,5\n", "Line 2 .* more cells"),
        ("a.csv", "coords,x,y,x,y\na.png,10,20,30,40\n", "Line 1 .* 2 columns named x"),
        ("a.csv", "name,x,y\neye,10,20\near,5,5\nTotal:,15,25\n", "Line 4 .* like a summary"),
        ("a.csv", " ,Label,X,Y\n1,,10,20\n2,Mean,10,20\n", "Line 3 .* like a summary"),
        ("a.csv", "x;y\n1,500;20\n", "Line 2 .* '1,500'"),
        ("a.csv", "name;x;y\na;1.200;80\n", "Line 2 .* '1.200'"),
        ("a.csv", 'name,x,y\na,1,2\n"b,3,4\nc,5,6\n', "Line 3 .* quote that is not closed"),
        ("a.csv", 'name,x,y\n"a,1,2\n"b",3,4\nc,5,6', "Line 2 .* quote that is not closed"),
        ("a.csv", 'name,x,y\na,1,2\n"b,3,4', "Line 3 .* quote that is not closed"),
        ("a.csv", "name,x,y\na,1,2\nb;3;4\n", "Line 3 .* one cell"),
        ("a.csv", "x,y,visible\n10,20,partly\n", "Line 2 .* 'partly' for whether"),
        ("a.csv", "x,y\n10,\n", "Line 2 .* '' for a number"),
        ("a.csv", "20,1500\n", r"outside the picture, which is 2000 × 100:\n  1: \(20, 1500\)"),
        ("a.csv", "0.2,0.7\n", "shares of the picture"),
        ("a.csv", "0.2,0.7\n1.002,0.4\n", "shares of the picture"),
        ("a.csv", "0,1\n10.5,20\n", "pandas' header"),
        ("a.json", "[[1, 2]", r"not valid JSON \(.* line 1 column 8"),
        ("a.json", "[[1, 2, 3]]", "neither labelme's"),
        ("a.json", json.dumps(LABELME | {"imageWidth": 1600}), "a picture of 1600 × 100"),
        ("a.mat", "text", "damaged"),
    ],
)
def test_doubtful_files_are_refused(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, text)
