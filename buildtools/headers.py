"""Puts the headers into the built package, where `ctensor.get_include()` looks for them."""

from pathlib import Path

from setuptools.command.build_py import build_py


class BuildPackage(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            self.copy_tree("include", str(Path(self.build_lib, "ctensor", "include")))
