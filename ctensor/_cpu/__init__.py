"""CPU kernels. They take views and plain structs."""
