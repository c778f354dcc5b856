# The tools that deploy/package.sh uses.
name: stagepipe-package
channels:
  - conda-forge
  - nodefaults
dependencies:
  - micromamba
  - rattler-build
  - python=3.12
  - pip
