import pandas as pd

import graphkt as kt


def test_skip_first_treats_the_answers_of_a_step_alike():
    steps = {"pair first": [0, 0, 1], "single first": [0, 1, 1], "one step": [0, 0], "one": [0]}
    rows = [(student, step) for student, student_steps in steps.items() for step in student_steps]
    frame = pd.DataFrame(rows, columns=["student", "step"]).assign(question=range(9), correct=1)
    expected = [True, True, True, False, True, True, True, True, False]
    assert kt.read_log(frame).scored().tolist() == expected


def test_response_matrix_has_every_cell_scored(tmp_path):
    (tmp_path / "matrix.txt").write_text("1 0 1\n0 1 1\n0 0 1\n1 1 0\n" * 5)
    train, test = kt.read_log(tmp_path / "matrix.txt", layout="matrix").split(0.2)
    assert kt.evaluate(kt.BKT().fit(train), test).count == 4 * 3
