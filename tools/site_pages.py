"""A MkDocs hook that brings the README and the examples into the site."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {
        "index.md": (ROOT / "README.md").read_text("utf-8").replace("](docs/", "]("),
        "examples/index.md": (ROOT / "examples/README.md").read_text("utf-8"),
    }
    for path in (ROOT / "examples").glob("*.py"):
        pages[f"examples/{path.stem}.md"] = f"# {path.name}\n\n````\n{path.read_text('utf-8')}````"
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, **context: object) -> str:
    """Point links that work in a clone at the pages above."""
    markdown = markdown.replace("```python notest", "```python")  # or it is no fence here
    markdown = markdown.replace("](../examples/", "](examples/").replace("](../docs/", "](../")
    markdown = markdown.replace("](examples/README.md", "](examples/index.md")
    return re.sub(r"(\]\([\w/]+)\.py\)", r"\1.md)", markdown)
