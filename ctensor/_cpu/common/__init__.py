"""What the families of kernels share: workers, scratch, blocks and the engines."""
