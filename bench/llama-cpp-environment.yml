# What bench/llama_cpp.sh needs. This build has no RPC back end, so it runs as one process.
name: stagepipe-llama-cpp
channels:
  - conda-forge
  - nodefaults
dependencies:
  - llama.cpp=9222=cpu*
  - python=3.12
  - gguf
  - huggingface_hub
  - ml_dtypes
  - safetensors
