# The tools that deploy/package.sh uses.
name: stagepipe-package
channels:
  - conda-forge
  - nodefaults
dependencies:
  - auditwheel
  - micromamba
  - rattler-build
  - patchelf
  - python=3.12
  - pip
