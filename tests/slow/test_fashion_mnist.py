"""The training example on real data, from Debian's dataset-fashion-mnist."""

import pytest
from harness import Server, run_example


@pytest.mark.timeout(900)
def test_two_ranks_stop_and_three_finish_with_every_row_and_a_good_model(tmp_path):
    with Server() as server:
        run_example(server, "classify.py", "upload", "/usr/share/datasets/fashion-mnist")
        train = ["classify.py", "train", f"--checkpoint={tmp_path / 'c.pt'}"]
        assert "seen 1 to 2 times" in run_example(server, *train, "--ranks=2", "--stop-after=700")
        print(report := run_example(server, *train, "--ranks=3"))
    assert "seen 3 to 3 times" in report and float(report.split()[-1]) >= 0.85
