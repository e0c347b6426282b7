"""The Python blocks of the README and the manual run as they are pasted."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# The extension's page would rebuild what test_examples.py builds with nvcc.
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if page.stem != "torch_extension"
]
BLOCKS = {
    f"{page.stem}-{number}": block
    for page in PAGES
    for number, block in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S), 1
    )
}


def test_the_blocks_are_found():
    assert {"README-1", "pytorch-1"} <= BLOCKS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_runs(name, tmp_path):
    if "statsmodels" in BLOCKS[name]:
        pytest.importorskip("statsmodels")
    script = tmp_path / "block.py"
    script.write_text(BLOCKS[name], "utf-8")
    runpy.run_path(str(script), run_name="__main__")
