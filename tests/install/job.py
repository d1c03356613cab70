"""Runs the script that is its argument. Python itself prints the warnings."""

import sys
from importlib.resources import files
from pathlib import Path

import barrowdb

assert all((files("barrowdb") / name).is_file() for name in ["py.typed", "_barrowdb.pyi"])
with barrowdb.connect("data") as db:
    print(db.execute(Path(sys.argv[1]).read_text()).fetchall())
