# `make docs` builds the manual into build/site. The paths are those of the repository: see docs/site_hooks.py.
site_name: MC-WM
site_dir: build/site
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
hooks: [docs/site_hooks.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - README.md
  - docs/quickstart.md
  - Tutorials: [docs/diagnose.md, docs/tutorial.md]
  - How-to:
      - docs/choosing.md
      - docs/own-pair.md
      - docs/logs.md
      - docs/robot.md
      - docs/runs.md
      - docs/configuration.md
      - docs/studies.md
  - Reference:
      - docs/tasks.md
      - docs/agents.md
      - docs/mcwm-plus.md
      - docs/method.md
      - docs/baselines.md
      - docs/api.md
      - docs/results.md
      - docs/performance.md
  - docs/contributing.md
  - CHANGELOG.md
