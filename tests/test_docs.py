import re
import runpy
from pathlib import Path

import pytest

import mi_prob as mi

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    for page in PAGES
}


@pytest.mark.examples
@pytest.mark.parametrize("page", [page for page, code in EXAMPLES.items() if code])
def test_examples_run_without_errors_or_warnings(page):
    exec(compile(EXAMPLES[page], page, "exec"), {})


def test_the_api_reference_is_up_to_date():
    built = runpy.run_path(str(ROOT / "tools" / "api_reference.py"))["build"]()
    assert built == (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), "Run python tools/api_reference.py."
    assert [name for name in mi.__all__ if f"mi.{name}" not in built] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists()
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
