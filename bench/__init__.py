"""Benchmarks of ctensor against its peers. Start with `python -m bench --help`."""
