"""Run the Python blocks of the README and the manual, each page in one namespace.

With --update, the text block or picture that directly follows a Python block is replaced by what
that block prints or draws.
"""

import argparse
import contextlib
import io
import os
import re
import tempfile
import warnings
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?"
    r"(?:\n!\[[^\]]*\]\((?P<picture>[^)]*)\))?",
    re.MULTILINE | re.DOTALL,
)


def run_example(example, page, namespace, update):
    """Run one block, and return its part of the page with the output brought up to date."""
    lines_above = example.string.count("\n", 0, example.start("code"))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile("\n" * lines_above + example["code"], page, "exec"), namespace)
    if update and example["picture"] and plt.get_fignums():
        plt.savefig(page.parent / example["picture"], dpi=90)
    plt.close("all")
    if example["output"] is None or not printed.getvalue():
        return example[0]
    start, end = (position - example.start() for position in example.span("output"))
    return example[0][:start] + printed.getvalue() + example[0][end:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=lambda name: Path(name).resolve())
    parser.add_argument("--update", action="store_true")
    options = parser.parse_args()
    plt.switch_backend("agg")
    warnings.simplefilter("error")
    for page in options.pages or [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]:
        run = partial(run_example, page=page, namespace={}, update=options.update)
        with tempfile.TemporaryDirectory() as folder:  # for the files that examples write
            os.chdir(folder)
            text, count = EXAMPLE.subn(run, page.read_text(encoding="utf-8"))
            os.chdir(DOCS)
        if count:
            print(f"{page.relative_to(DOCS.parent)}: {count} examples ran")
            if options.update:
                page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
