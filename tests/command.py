"""Runs the `cropline` command in a process of its own, as a user would."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CROPLINE = str(Path(sys.executable).with_name("cropline"))

# TFX and TensorFlow take ten seconds to import, so most commands fork a process that has both.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.preloaded"])
os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])


def sets(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def _main(arguments, cwd, environment, streams, prelude):
    from cropline.cli.main import main

    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    exec(prelude, {})
    sys.argv = ["cropline", *arguments]
    main()


class Started:
    """`prelude` is Python that runs first."""

    def __init__(self, *arguments, cwd, prelude="", **environment):
        self.arguments = list(map(str, arguments))
        self._streams = [tempfile.NamedTemporaryFile() for _ in range(2)]  # noqa: SIM115
        paths = [stream.name for stream in self._streams]
        given = self.arguments, str(cwd), os.environ | environment, paths, prelude
        self.process = FORKS.Process(target=_main, args=given)
        self.process.start()

    stdout = property(lambda self: Path(self._streams[0].name).read_text())
    stderr = property(lambda self: Path(self._streams[1].name).read_text())
    returncode = property(lambda self: self.process.exitcode)

    def wait(self):
        self.process.join(600)
        self.process.kill()
        return self


def _checked(done, arguments, status):
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    done.json = json.loads(done.stdout) if "--json" in arguments and done.stdout else None
    return done


def cropline(*arguments, cwd, status=0, **options):
    return _checked(Started(*arguments, cwd=cwd, **options).wait(), arguments, status)


def installed(*arguments, cwd, status=0, **environment):
    """The installed script, from a cold start."""
    done = subprocess.run(
        [CROPLINE, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    return _checked(done, arguments, status)
