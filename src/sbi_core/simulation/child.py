"""Processes that run chunks of calls, so that a crash or a hang costs one process and no more.

Local workers and Dask tasks both borrow one. Requests and replies are pickles on its standard
input and output. Python's `faulthandler` enforces the timeout, which works inside compiled code
too, and writes the stack in place of the reply.
"""

import atexit
import faulthandler
import functools
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sbi_core.simulation.worker import Chunk, Job, Lost, stacked

IDLE_SECONDS = 120
_REPLY = b"\0"
_START = (
    f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); import {__name__} as m; m.serve()"
)

_idle: list["_Child"] = []
_busy: set["_Child"] = set()
_stopped: set[str] = set()
_lock = threading.Lock()


class Order(NamedTuple):
    """A chunk to run, or only to `check` with `Job.repeats`. `token` names its job."""

    token: str
    chunk: Chunk
    timeout: float | None
    check: bool = False


class Reply(NamedTuple):
    """The outputs of a chunk's first `calls`, as one stack or else as a list."""

    outputs: Any
    calls: int
    seconds: float


class Unloadable(Exception):
    """The simulator could not be unpickled in the child."""


def attempt(job: bytes, order: Order) -> Reply | bool | Lost:
    """Have an idle child, or a new one, carry out an order."""
    with _lock:
        if order.token in _stopped:
            return Lost("it was stopped", "")
        while _idle and not _idle[-1].usable():
            _idle.pop().close()
        _busy.add(child := _idle.pop() if _idle else _Child())
        known, child.token = child.token == order.token, order.token
    try:
        reply = child.ask(None if known else (job, sys.path, os.getcwd(), {**os.environ}), order)  # noqa: PTH109
    except BaseException:
        child.close()
        raise
    finally:
        _busy.discard(child)
    if reply is None:  # It holds code that has been edited since.
        child.close()
        return attempt(job, order)
    if not isinstance(reply, Lost):
        _idle.append(child)
    return reply


def warm(count: int) -> None:
    """Start children ahead of their first orders."""
    with _lock:
        _idle.extend(_Child() for _ in range(count - len(_idle)))


def stop(token: str) -> None:
    """Kill the children that are working on a job, and start no more."""
    with _lock:
        _stopped.add(token)
        for child in list(_busy):
            if child.token == token:
                _kill(child.process.pid)


@atexit.register
def close_all() -> None:
    """End every child of this process."""
    while _idle:
        _idle.pop().close()
    for child in list(_busy):
        _kill(child.process.pid)


class _Child:
    """The parent's handle. A child leads its own process group, which ends with it."""

    def __init__(self) -> None:
        self.token, self.used = "", time.monotonic()
        self.scratch = tempfile.mkdtemp(prefix="sbi-core-")
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", _START, json.dumps(list(map(str, sys.path))), self.scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # A simulator that calls JAX computes in float64 there, as it does here.
            env=os.environ | {"JAX_ENABLE_X64": "1"},
            start_new_session=True,
        )

    def usable(self) -> bool:
        return time.monotonic() - self.used < IDLE_SECONDS - 10 and self.process.poll() is None

    def ask(self, setting: Any, order: Order) -> Any:
        with suppress(OSError):
            pickle.dump((setting, order), self.process.stdin)
            self.process.stdin.flush()
        if (first := self.process.stdout.read(1)) == _REPLY:
            with suppress(EOFError, pickle.UnpicklingError):
                if isinstance(reply := pickle.load(self.process.stdout), Unloadable):
                    raise reply
                self.used = time.monotonic()
                return reply
        stacks = (first + self.process.stdout.read()).decode(errors="replace")
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        self.close()
        own = "\n\n".join(stack for stack in stacks.split("\n\n") if " in _watch" not in stack)
        if stacks.startswith("Timeout"):
            return Lost(f"no result within the timeout of {order.timeout:g} s", own)
        return Lost(f"its process {ending(self.process.returncode)}", own)

    def close(self) -> None:
        _kill(self.process.pid)
        with suppress(OSError), self.process:  # Closes the pipes, and waits.
            pass
        self.process.wait()
        shutil.rmtree(self.scratch, ignore_errors=True)


def ending(status: int) -> str:
    """How a process ended, in words.

    >>> ending(3)
    'exited with status 3'
    """
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def _kill(pid: int) -> None:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL) if hasattr(os, "killpg") else os.kill(pid, signal.SIGTERM)


def serve() -> None:
    """The child's life. What a simulator prints goes to standard error."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(nothing := os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(2, 1)
    if hasattr(os, "register_at_fork"):  # A fork that held the pipe would hide this one's death.
        os.register_at_fork(after_in_child=lambda: os.dup2(nothing, replies.fileno()))
    faulthandler.enable(replies)
    tempfile.tempdir, idle_since = sys.argv[2], [time.monotonic()]
    threading.Thread(target=_watch, args=(os.getppid(), idle_since), daemon=True).start()
    loaded = 0.0
    try:
        while True:
            setting, order = pickle.load(requests)
            idle_since[0] = float("inf")
            if setting:
                job = None if loaded and _edited_since(loaded) else _load(*setting)
                loaded = time.time()
            reply = _carry_out(job, order, replies) if isinstance(job, Job) else job
            sys.stdout.flush()
            replies.write(_REPLY + pickle.dumps(reply))
            replies.flush()
            idle_since[0] = time.monotonic()
    except (EOFError, BrokenPipeError):
        _leave()


def _load(job: bytes, path: list[str], folder: str, variables: dict[str, str]) -> Job | Unloadable:
    try:
        sys.path[:] = path
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables | {"JAX_ENABLE_X64": "1"})
        return Job.loads(job)
    except Exception as error:
        return Unloadable(f"{type(error).__name__}: {error}")


def _edited_since(moment: float) -> bool:
    """Whether the file of a module that this process has imported is newer."""
    for module in list(sys.modules.values()):
        with suppress(OSError, KeyError, TypeError):
            if Path(vars(module)["__file__"]).stat().st_mtime > moment:
                return True
    return False


def _carry_out(job: Job, order: Order, replies: Any) -> Reply | bool:
    alarm = functools.partial(faulthandler.dump_traceback_later, file=replies, exit=True)
    before_call = functools.partial(alarm, order.timeout) if order.timeout else None
    start, outputs = time.monotonic(), list[Any]()
    try:
        if order.check:
            return job.repeats(order.chunk, before_call)
        job.run(order.chunk, outputs, before_call)
    finally:
        faulthandler.cancel_dump_traceback_later()
    return reply_of(outputs, start)


def reply_of(outputs: list[Any], start: float) -> Reply:
    """The reply to a chunk that began at the monotonic time `start`."""
    stack = stacked(outputs) if len(outputs) > 1 else None
    return Reply(outputs if stack is None else stack, len(outputs), time.monotonic() - start)


def _watch(parent: int, idle_since: list[float]) -> None:
    while os.getppid() == parent and time.monotonic() - idle_since[0] < IDLE_SECONDS:
        time.sleep(0.5)
    _leave()


def _leave() -> None:
    shutil.rmtree(sys.argv[2], ignore_errors=True)
    _kill(os.getpid())
