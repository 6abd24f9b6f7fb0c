import os

from harness import ROOT

os.environ["PATH"] += f":{ROOT / '.peers/bin'}:/usr/sbin"
