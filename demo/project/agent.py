"""Stands in for a coding agent: it does exactly what the docs say."""

import re
from pathlib import Path

page = next(Path("docs").glob("*.md"))
example = re.search(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)[1]
Path("answer.sh").write_text(example)
print(f"I copied the example from {page} into answer.sh.")
