# A load generator that is fast enough for a model that does nothing.
name: stagepipe-wrk
channels:
  - conda-forge
  - nodefaults
dependencies:
  - wrk
