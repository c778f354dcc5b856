# Microsoft's model builder and its runtime, Optimum, and what converts models for llama.cpp.
name: stagepipe-language
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu
  - pip
