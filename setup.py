"""Ships the start-up hook's .pth file, which pyproject.toml cannot express."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

PTH_NAME = "fairseq_speech_ext_startup.pth"


class BuildWithStartupHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel ignores build_lib; its contents are staged in install_lib.
        editable = self.editable_mode
        root = Path(
            self.get_finalized_command("install").install_lib if editable else self.build_lib
        )
        root.mkdir(parents=True, exist_ok=True)
        (root / PTH_NAME).write_text("import _fairseq_speech_ext_startup\n")


setup(cmdclass={"build_py": BuildWithStartupHook})
