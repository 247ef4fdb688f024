"""The compiled Tensor base, index lowering, device dispatch and export protocols."""
