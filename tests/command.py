"""Runs the installed `cropline` command, as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

CROPLINE = str(Path(sys.executable).with_name("cropline"))


def sets(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def cropline(*arguments, cwd, status=0, **environment):
    done = subprocess.run(
        [CROPLINE, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    done.json = json.loads(done.stdout) if "--json" in arguments and done.stdout else None
    return done
