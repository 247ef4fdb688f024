"""What other libraries ask of a tensor and of the package."""
