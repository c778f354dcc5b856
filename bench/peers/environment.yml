# What the mpi4py peer runs in. The torch peer runs in bench/export-environment.yml.
name: stagepipe-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - mpi4py
  - openmpi=5.0
