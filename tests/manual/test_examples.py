"""Short runs of the programs in examples/."""

import numpy as np
import slicewire
from harness import Server, run_example


def test_ddp_stops_mid_epoch_resumes_on_more_ranks_and_sees_each_row_once_an_epoch(tmp_path):
    with Server("--demo") as server:
        client = slicewire.connect(server.url)
        client.derive("d/test", [client["digits"].ticket(start=1_501)])
        client.put("d/train", {"id": np.arange(1_501), **client["digits"][:1_501]})
        train = ["classify.py", "train", "--dataset=d", "--step-rows=30", f"--checkpoint={tmp_path / 'c.pt'}"]
        assert "seen 1 to 2 times" in run_example(server, *train, "--ranks=2", "--stop-after=70")
        report = run_example(server, *train, "--ranks=3")
    assert "seen 3 to 3 times" in report and float(report.split()[-1]) > 0.85


def test_the_language_model_learns_from_windows(tmp_path):
    (np.arange(50_000) * 7 % 101).astype("<u2").tofile(tmp_path / "tokens.bin")
    with Server(tmp_path / "tokens.bin", "--dtype=uint16", "--mmap") as server:
        lines = run_example(server, "language_model.py", "tokens", "--vocabulary=101", "--steps=40").splitlines()
    assert float(lines[0].split()[-1]) > 4 and float(lines[-1].split()[-1]) < 0.1
