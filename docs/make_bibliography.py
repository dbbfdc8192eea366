"""Write bibliography.md from the library's references: python docs/make_bibliography.py."""

from pathlib import Path

from robreg.base.citation import references

PAGE = Path(__file__).with_name("bibliography.md")
OPENING = """# Bibliography

`results.cite()` gives a methods paragraph for a paper, with the works below that it rests on. It
says which parts are published and which are robreg's own. `results.cite("bibtex")` gives those
works for BibTeX, and `docs/CITATION.cff` describes the library.
`python docs/make_bibliography.py` writes this page.

"""


def page():
    return OPENING + "".join(f"- {it.as_text()}\n" for it in references().values())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
