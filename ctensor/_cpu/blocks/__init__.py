"""What feeds a kernel: blocks of checked places, their values, and slices."""
