"""A real terminal for tests: one tmux pane, on a server of its own."""

import os
import shlex
import subprocess
import tempfile
from contextlib import contextmanager

from tests.programs import need
from tests.system.harness import MESHPOST, eventually

# The trap keeps the shell alive through Ctrl-C. It then says whether the modes were put back.
_SCRIPT = """trap : INT; before=$(stty -g); "$@"; code=$?
[ "$before" = "$(stty -g)" ] && echo "exit $code, restored" || echo "exit $code, broken"
exec cat"""


class Terminal:
    def __init__(self, socket):
        self._socket = socket

    def tmux(self, *args, check=True):
        words = [need("tmux"), "-u", "-f", os.devnull, "-S", self._socket, *map(str, args)]
        return subprocess.run(words, check=check, capture_output=True, encoding="utf-8").stdout

    def shows(self, *texts):
        """The screen, once it has all of these."""

        def look():
            screen = self.tmux("capture-pane", "-p")
            assert all(text in screen for text in texts), screen
            return screen

        return eventually(look)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def paste(self, text):
        self.tmux("set-buffer", text, ";", "paste-buffer", "-p")

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", columns, "-y", rows)

    def ends(self, code, *texts):
        self.shows(f"exit {code}, restored", *texts)
        modes = self.tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}")
        assert modes.split() == ["0", "1", "1"]


@contextmanager
def terminal(node, *args, columns=90, rows=24):
    command = ["env", "PYTHONIOENCODING=utf-8", *MESHPOST, "--home", str(node.home), *args]
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        pane = Terminal(f"{folder}/tmux")
        script = shlex.join(["exec", "sh", "-c", _SCRIPT, "sh", *command])
        pane.tmux("new-session", "-d", "-x", columns, "-y", rows, "sh", "-c", script)
        try:
            yield pane
        finally:
            pane.tmux("kill-server", check=False)
