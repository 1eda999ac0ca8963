"""Adds kerncache.pth to the wheel, which pyproject.toml has no way to say."""

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithStartupFile(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel leaves out the build directory.
        install = self.get_finalized_command("install")
        self.copy_file(
            "kerncache.pth", install.install_lib if self.editable_mode else self.build_lib
        )


setup(cmdclass={"build_py": BuildWithStartupFile})
