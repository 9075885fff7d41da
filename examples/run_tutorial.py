"""Run the Python blocks of the plugin tutorial, in order, as one program."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "plugins.md"

if __name__ == "__main__":
    for block in re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S):
        exec(block)
