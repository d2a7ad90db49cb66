"""The code blocks and links of the README, docs/ and docs/dev/."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in (ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def prose(path):
    return re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)


def links(page):
    """The (file, anchor) of each link into the repository. The anchor may be empty."""
    path = ROOT / page
    targets = [target.partition("#") for target in re.findall(r"\]\(([^):]+)\)", prose(path))]
    return [(path.parent / file if file else path, anchor) for file, _, anchor in targets]


def anchors(path):
    """Those that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def pages_with(language):
    return [page for page in PAGES if blocks(page, language)]
