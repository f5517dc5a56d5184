"""The pages of the manual and of the course, and their blocks of code."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COURSE = ROOT / "docs/course"
CHAPTERS = sorted(COURSE.glob("[1-9]*.md"), key=lambda page: int(page.name.split("-")[0]))
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The groups are the line before the block, its language and its code.
BLOCK = re.compile(r"([^\n]*)\n\n```(\w*)\n(.*?)```", re.DOTALL)


def shell_blocks(page: Path) -> list[str]:
    return [code for _, language, code in BLOCK.findall(page.read_text()) if language == "sh"]
