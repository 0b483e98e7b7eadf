"""Follow a page's code blocks in order, in a folder that has examples/: python follow_guide.py PAGE.md.

A block whose first line is a comment with a file's name is written to that file. Any other is run.
"""

import re
import subprocess
import sys
from pathlib import Path

INTERPRETERS = {"python": [sys.executable, "-c"], "bash": ["bash", "-euo", "pipefail", "-c"]}

if __name__ == "__main__":
    page = Path(sys.argv[1]).read_text(encoding="utf-8")
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if named := re.match(r"# (\S+\.(py|toml))\n", code):
            Path(named[1]).write_text(code, encoding="utf-8")
        elif language in INTERPRETERS and subprocess.run([*INTERPRETERS[language], code]).returncode:
            sys.exit(f"This block of {sys.argv[1]} failed:\n{code}")
