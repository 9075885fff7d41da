"""Run the manual's examples, each page in a new folder of sample files.

A page's `python` blocks run as one program. Its `sh` blocks run if they start with `hdphmt`,
`pytest -q` or `python make_`, and need no DATA. Its `toml` blocks that name a task must compose
one. A block marked `title="NAME"` is saved under that name first.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from PIL import Image
from sample_files import write_samples

from hdphmt._presets import build_task, expand

ROOT = Path(__file__).parents[1]


def blocks(page: Path, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def run_page(page: Path, folder: Path) -> None:
    for table in map(tomllib.loads, blocks(page, "toml")):
        if "task" in table:
            build_task(expand({key: table[key] for key in table.keys() - {"data", "grid"}}, folder))
    write_samples(folder)
    saved = re.findall(r'^```\w+ title="(\S+)"\n(.*?)^```', page.read_text("utf-8"), re.M | re.S)
    for name, content in saved:
        (folder / name).write_text(content, "utf-8")
    shutil.copytree(ROOT / "experiments", folder / "experiments")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for script in blocks(page, "sh"):
        if script.startswith(("hdphmt ", "pytest -q ", "python make_")) and "DATA" not in script:
            command = ["bash", "-e", "-c", script]
            subprocess.run(command, cwd=folder, env={**os.environ, "PATH": path}, check=True)
    (folder / "page.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    subprocess.run([sys.executable, "page.py"], cwd=folder, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="by default, all")
    parser.add_argument("--pictures", type=Path, help="a folder to keep the gallery's pictures in")
    arguments = parser.parse_args()
    for page in arguments.pages or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        print(f"== {page.name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            run_page(page, Path(scratch))
            for picture in Path(scratch).glob("gallery-*.png") if arguments.pictures else ():
                Image.open(picture).convert("RGB").quantize().save(
                    arguments.pictures / picture.name
                )
