"""The examples of docs/python.md, and the types that the package declares."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parent / "../../docs/python.md").read_text()
EXAMPLES = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))


def test_the_examples_print_what_their_comments_say(python):
    expected = re.findall(r"^ *print\(.*  # (.*)$", EXAMPLES, re.MULTILINE)
    assert len(expected) > 5
    assert python(EXAMPLES).splitlines() == expected


def check(*arguments):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def test_the_stubs_match_the_library():
    assert check("mypy.stubtest", "barrowdb").startswith("Success")


def test_a_type_checker_sees_the_types():
    program = "import barrowdb\nrows: int = barrowdb.connect().execute('').fetchall()"
    assert 'expression has type "list[tuple[Any, ...]]"' in check("mypy", "--strict", "-c", program)
