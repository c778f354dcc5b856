# What bench/export_models.sh needs. It stays out of .toolchain/ because it is large.
name: stagepipe-export
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu
  - timm
  - transformers=5
  - onnx
  - onnxscript
