# The linters that .ci/lint runs.
name: stagepipe-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - clang=22  # For the compiler's own headers, which clang-tidy needs.
  - clang-tools=22
  - mypy
  - ruff
  - shellcheck
