"""Points on grids."""
