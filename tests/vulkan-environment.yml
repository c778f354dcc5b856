# Vulkan on the CPU, for the tests of devices. tests/software_gpu.sh installs it.
name: stagepipe-vulkan
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mesa-lavapipe
