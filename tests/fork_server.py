"""Runs console scripts in processes forked from one that has imported torch and fairseq.

`python fork_server.py FOLDER` writes stand-ins for the scripts into FOLDER/bin and serves them
until its input closes. A stand-in hands over its arguments, environment, directory and streams,
and ends as the script did, so recipes and torchrun cannot tell it from the real one.

With $PRELOAD_PACKAGE the server also imports the package under test and its extras. Without it,
every run imports them as its command would.
"""

import json
import os
import signal
import socket
import sys

SCRIPTS = (
    *("fairseq-train", "fairseq-hydra-train", "fairseq-validate", "fairseq-generate"),
    *("fairseq-speech", "torchrun"),
)
_PRELOADED = (
    *(
        "fairseq",
        "fairseq.trainer",
        "fairseq.logging.progress_bar",
        "torch._dynamo",
        "torch.distributed.run",
    ),
    *("av", "cv2", "kaldiio", "python_speech_features", "sacrebleu", "sentencepiece", "soundfile"),
    *("scipy.cluster", "scipy.fft", "scipy.ndimage", "scipy.signal", "scipy.sparse"),
)
_EXTRAS = ("matplotlib.figure", "sklearn.cluster", "transformers.models.wavlm.modeling_wavlm")


def stand_in(folder, script, *arguments):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(os.path.join(folder, "socket"))
        socket.send_fds(server, [b"."], [0, 1, 2])
        request = [[script, *arguments], dict(os.environ), os.getcwd()]
        server.sendall(json.dumps(request).encode() + b"\n")
        status = int(server.makefile().readline())
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)


def serve(folder):
    import gc
    import importlib
    import logging
    import select

    import config_copies

    for name in _PRELOADED:
        importlib.import_module(name)
    if os.environ["PRELOAD_PACKAGE"]:
        _preload_package()
    config_copies.speed_up()
    _warm_hydra()
    logging.root.handlers.clear()  # fairseq's; each command sets up its own before that import
    sys.dont_write_bytecode = False  # or every run compiles the package
    gc.freeze()
    gc.set_threshold(50_000)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(os.path.join(folder, "socket"))
        listener.listen()
        _write_stand_ins(folder)
        print("ready", flush=True)
        while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
            with listener.accept()[0] as client:
                if not os.fork():
                    listener.close()
                    _supervise(client)


def _preload_package():
    import contextlib
    import importlib

    sys.path[0] = os.path.dirname(sys.path[0])  # the checkout, which holds the tests' user dir
    importlib.import_module("fairseq_speech_ext")
    for name in _EXTRAS:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


def _warm_hydra():
    """Its parser and `inspect` fill caches at the first composition."""
    from fairseq import options
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    flags = ["data", "--arch", "transformer"]
    convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), flags)
    )


def _write_stand_ins(folder):
    import shlex
    from pathlib import Path

    python, forked = Path(sys.executable), shlex.join([sys.executable, "-S", __file__, folder])
    commands = {name: f"exec {forked} {shlex.quote(str(python.parent / name))}" for name in SCRIPTS}
    # Recipes look for it beside the scripts, and torchrun in $PYTHON_EXEC. Only a file is forked.
    commands["python"] = (
        f'case "$1 $2" in "-u "*.py) shift; esac\n'
        f'case $1 in *.py) exec {forked} "$@"; esac\nexec {shlex.quote(str(python))}'
    )
    Path(folder, "bin").mkdir()
    for name, command in commands.items():
        path = Path(folder, "bin", name)
        path.write_text(f'#!/bin/sh\n{command} "$@"\n')
        path.chmod(0o755)


def _supervise(client):
    import contextlib
    import threading

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(client, 1, 3)[1]
    request = json.loads(client.makefile().readline())
    if not (child := os.fork()):
        client.close()
        os.setpgid(0, 0)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        _run(*request)

    def kill():
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGKILL)

    # The script and its workers end with the stand-in.
    threading.Thread(target=lambda: (client.recv(1), kill()), daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    kill()
    with contextlib.suppress(OSError):
        client.sendall(b"%d\n" % status)
    os._exit(0)


def _run(argv, environment, directory):
    import atexit
    import runpy
    import traceback

    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = argv
    search = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:1] = [os.path.dirname(os.path.abspath(argv[0])), *search]
    status = 0
    try:
        runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as ending:
        status = ending.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)  # tearing torch down would take longer than many a run


if __name__ == "__main__":
    (stand_in if sys.argv[2:] else serve)(*sys.argv[1:])
