"""The code in the README and the docs runs."""

import re
from pathlib import Path

import api
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
OWN_MODEL = ROOT / "docs" / "own-model.md"
LIBRARIES = {
    "transformers": "from transformers",
    "flax.linen": "import flax.linen",
    "flax.nnx": "import nnx",
    "equinox": "import equinox",
    "keras": "import keras",
    "torch": "from torch",
}


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run(codes):
    names = {"__name__": __name__}
    for code in codes:
        exec(code, names)
    plt.close("all")
    return names


def own_model_blocks(library):
    """The examples that import this library, or those that import none."""

    def imported(code):
        return next((name for name, line in LIBRARIES.items() if line in code), None)

    return [code for code in blocks(OWN_MODEL) if imported(code) == library]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        page
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        if page != OWN_MODEL and blocks(page)
    ],
    ids=lambda page: page.name,
)
def test_examples_run(page):
    if "from transformers" in page.read_text(encoding="utf-8"):
        pytest.importorskip("transformers")
    run(blocks(page))


def test_the_api_reference_is_up_to_date():
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == api.reference(), "make docs"


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]:
        text = page.read_text(encoding="utf-8")
        for name, anchor in re.findall(r"\]\((?!https:)([\w./-]*)(?:#([\w-]+))?\)", text):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, f"{page.name} links to {name}#{anchor}"


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
def test_the_example_for_each_library_runs(library):
    pytest.importorskip(library)
    [example] = own_model_blocks(library)
    run([own_model_blocks(None)[0], example])


def test_the_examples_of_a_plain_function_run():
    run(own_model_blocks(None))
