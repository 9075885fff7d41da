"""What the documentation site needs beyond the pages."""

import re


def on_page_markdown(markdown: str, **_: object) -> str:
    """A block that `run_manual.py` saves as a file shows that name as its title."""
    return re.sub(r"^(```\w+) file=(\S+)$", r'\1 title="\2"', markdown, flags=re.M)
