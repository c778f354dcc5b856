# The linters that .ci/lint runs.
name: stagepipe-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - clang-tools=21
  - mypy
  - ruff
  - shellcheck
