# The second MPI that tests/variant.sh builds with.
name: stagepipe-mpich
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mpich>=4
