import re
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "page", ["../README.md", "python.md", pytest.param("pruned-models.md", marks=pytest.mark.network)]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    """Blocks marked `py` are fragments, or need a GPU."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks), {})
