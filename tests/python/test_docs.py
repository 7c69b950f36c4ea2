"""Follows the README and the guides, with their commands as they stand, and checks the docs' links.

A page's `sh` blocks run in bash, and its `python` blocks here. A Python block whose first line is `# NAME.py` is saved
under that name instead. The pages share a folder and a database, in the README's order, as they do for a reader. The
inputs are tiny because a folder with the model's name holds a tiny random model.
"""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios

import pytest
from conftest import BUILD, ROOT
from families import make_model

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = [PAGES[0], *(ROOT / name for name in re.findall(r"docs/guides/\w+\.md", PAGES[0].read_text()))]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ALTERNATE_SCREEN = b"\x1b[?1049h"

# The program is built already, and this is one of the tests.
BUILD_SCRIPT = """#!/bin/bash
case $1 in
run) exec build/keysieve "${@:2}" ;;
install) exec cmake --install build --prefix "$2" ;;
test) ;;
*) exit 2 ;;
esac
"""


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, tokenizer):
    """Enters a folder that looks like a built checkout, with an empty database and a stand-in for Slurm."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("README.md", "app", "experiments"):
        (folder / name).symlink_to(ROOT / name)
    (folder / "build").symlink_to(BUILD)
    for name, text in (("build.sh", BUILD_SCRIPT), ("sbatch", "#!/bin/sh\necho 1\n")):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    make_model("llama", max_position_embeddings=1280).save_pretrained(folder / MODEL)
    tokenizer.save_pretrained(folder / MODEL)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("PATH", f"{BUILD}:{folder}:{os.environ['PATH']}")
        patch.setenv("KEYSIEVE_DB", str(folder / "runs.db"))
        patch.setenv("TERM", "xterm-256color")
        patch.setenv("HF_HUB_OFFLINE", "1")
        # Otherwise each command may compile PyTorch's sources again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield folder


def run_in_terminal(commands):
    """Quits the TUI whenever a command opens it."""
    keyboard, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
    shell = subprocess.Popen(["bash", "-exc", commands], stdin=terminal, stdout=terminal, stderr=terminal)
    output, quits = b"", 0
    while True:
        if select.select([keyboard], [], [], 0.05)[0]:
            output += os.read(keyboard, 1 << 16)
        elif shell.poll() is not None:
            break
        elif output.count(ALTERNATE_SCREEN) > quits:
            os.write(keyboard, b"q")
            quits += 1
    os.close(keyboard)
    os.close(terminal)
    assert shell.returncode == 0, output.decode(errors="replace")[-3000:]


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guides_commands_work(page, checkout):
    blocks = [(language, code) for language, code in CODE_BLOCK.findall(page.read_text()) if language]
    assert {language for language, _ in blocks} in ({"sh"}, {"sh", "python"})
    for language, code in blocks:
        if language == "sh":
            run_in_terminal(code)
        elif name := re.match(r"# (\w+\.py)\n", code):
            (checkout / name[1]).write_text(code)
        else:
            exec(code, {})
    written = [name for _, code in blocks for name in re.findall(r" -o (\S+)", code)]
    assert [name for name in written if not (checkout / name).exists()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_every_page_and_picture_has_one():
    linked = set()
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"
            linked.add(target)
    assert {*PAGES, *(ROOT / "docs/images").glob("*.png")} - linked == set()
