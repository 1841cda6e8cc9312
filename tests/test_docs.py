"""The manual's Python examples run as they are written."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.command import run
from tests.media import pictures_of, write_video

DOCS = Path(__file__).parent.parent / "docs"
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in sorted(DOCS.glob("*.md"))
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_and_prints(name, street, model, redis_url, tmp_path):
    code = EXAMPLES[name].replace("redis://localhost", redis_url)
    pictures = pictures_of(street / "north.mp4")[:20]
    write_video(tmp_path / "gate.mp4", pictures)
    Image.fromarray(pictures[0]).save(tmp_path / "gate.png")
    (tmp_path / "gate.gt.txt").write_text("".join(f"{n},1,50,50,30,60\n" for n in range(1, 21)))
    if "train(" not in code:
        shutil.copy(model, tmp_path / "gate")
    if "Client" in code:
        run("detect", "gate.mp4", "--model", "gate", "--redis", redis_url, cwd=tmp_path)
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert re.search(r"Detection\(label=|Scores\(|\[\[\s*0\.", printed)
