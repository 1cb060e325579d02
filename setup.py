"""What pyproject.toml cannot express: the start-up hook's .pth file, and the optional C code."""

from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py

PTH_NAME = "fairseq_speech_ext_startup.pth"
C_FOLDER = "fairseq_speech_ext/kernels/c"
KERNELS = Extension(
    "fairseq_speech_ext.kernels.native",
    [f"{C_FOLDER}/{name}.c" for name in ("audio", "files", "mapping", "module", "video")],
    depends=[f"{C_FOLDER}/kernels.h"],
    extra_compile_args=[
        "-O3",
        "-ffp-contract=off",
        "-fno-math-errno",
        "-fvisibility=hidden",
        "-g0",
    ],
    optional=True,  # without a compiler, kernels/reference.py serves
)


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


setup(cmdclass={"build_py": BuildWithStartupHook}, ext_modules=[KERNELS])
