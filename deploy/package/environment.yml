# The tools that deploy/package.sh uses.
name: stagepipe-package
channels:
  - conda-forge
  - nodefaults
dependencies:
  - micromamba
  - rattler-build
  - patchelf  # For ONNX Runtime's library, which has no room for a run path.
  - python=3.12
  - pip
