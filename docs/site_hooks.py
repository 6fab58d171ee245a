"""Lays the site out as the repository is, so that the same links work in both, and adds the API reference."""

from pathlib import Path
from runpy import run_path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PUBLISHED = ("*.md", "LICENSE", "CITATION.cff", "docs/*.md", "docs/pictures/*.??g", "examples/*.*")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    site = Files(file for file in files if file.src_dir != config.docs_dir)
    for path in sorted(path for pattern in PUBLISHED for path in ROOT.glob(pattern)):
        site.append(File(path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, False))
    page = run_path(str(ROOT / "docs/api_reference.py"))["page"]()
    site.append(File.generated(config, "docs/api.md", content=page))
    return site
