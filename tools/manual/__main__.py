"""`python -m manual FOLDER` writes there all that Sphinx needs to build the site."""

from __future__ import annotations

import re
import shutil
import sys
from pathlib import Path

from manual import commands, reference

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LINKED_FILE = re.compile(r"\]\((?!\w+:)([^)#]+)(?<!\.md)\)")
# A row of the README's table of pages, which starts a group or names a page.
ROW = re.compile(r"^\| (?:\*\*(.+?)\*\*|\[(.+?)\]\((\S+)\.md\)) \|", re.MULTILINE)


def sidebar(readme: str) -> str:
    """The reference, then the README's table of pages. A page that it lacks fails the build."""
    groups = {"Reference": ["reference/index", "reference/commands"]}
    pages: list[str] = []
    for caption, title, path in ROW.findall(readme.partition("\n## Documentation\n")[2]):
        if caption:
            pages = groups[caption] = []
        else:
            pages.append(f"{title} <{path}>")
    return "".join(
        "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}\n", *pages, "```\n"])
        for caption, pages in groups.items()
    )


def write_sources(folder: Path) -> None:
    """The pages lie as they do in the repository, so the links that work on GitHub work here."""
    files = {}
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        text = page.read_text(encoding="utf-8")
        files[page.relative_to(ROOT).as_posix()] = reference.linked(text).encode()
        for file in filter(Path.is_file, (page.parent / to for to in LINKED_FILE.findall(text))):
            files[file.resolve().relative_to(ROOT).as_posix()] = file.read_bytes()

    for name, text in {"commands": commands.page(), **reference.pages()}.items():
        files[f"reference/{name}.md"] = text.encode()
    readme = files.pop("README.md").decode()
    files["index.md"] = (readme + sidebar(readme)).encode()

    shutil.copytree(HERE / "sphinx", folder, dirs_exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


if __name__ == "__main__":
    write_sources(Path(sys.argv[1]))
