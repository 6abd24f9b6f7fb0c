"""The first promise: the examples in the manual of an earlier release still run, but for the changelog's breaks.

Each folder `fixtures/manual-COMMIT` has the Python and console examples of that release's pages, copied verbatim. They
run here against today's server and today's client. If a break in CHANGELOG.md stops an example, change that example by
the changelog's step, and by nothing else. So far that is one line of large-data.md, which named the default lanes.
"""

import re
import shlex
import subprocess
import sys

import pytest
from harness import FIXTURES, Server
from pages import blocks

PAGES = sorted(FIXTURES.glob("manual-*/*.md"))


def test_the_examples_are_there():
    assert len(PAGES) >= 15


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_the_examples_of_a_released_page_run(page, tmp_path):
    program = "".join(blocks(page, "python"))
    commands = re.findall(r"(?m)^\$ slicewire (.*)", "".join(blocks(page, "console")))
    assert program or commands
    with Server("--demo") as server:
        program = program.replace("127.0.0.1:8815", server.url.removeprefix("grpc://"))
        subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
        for command in commands:
            done = server.cli(*shlex.split(command), cwd=tmp_path)
            assert done.returncode == 0 and done.stdout, done.stderr
