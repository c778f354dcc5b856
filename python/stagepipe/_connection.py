"""The life of an engine in this process, and the thread that hands out its answers."""

from __future__ import annotations

import atexit
import itertools
import os
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from . import _native
from ._errors import ClosedError

_STOP_REQUEST = 0
# Gets an error; or a part of the answer, and whether it is the last.
type Listener = Callable[[Exception | tuple[Any, bool]], None]


def interruptibly[Result](core: _native.Core, work: Callable[[], Result]) -> Result:
    """Waits for native work where Ctrl-C can reach, and then has the core end it early."""
    done: Future[Result] = Future()

    def run() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)

    try:
        threading.Thread(target=run, name="stagepipe").start()
    except RuntimeError:  # No thread starts once the interpreter is ending.
        run()
    try:
        return done.result()
    except BaseException:
        core.interrupt()
        done.exception()
        raise


class Connection:
    """It refers to no Pipeline, so that one that is dropped can be closed."""

    def __init__(self, model: str, options: _native.Options) -> None:
        self._core, self._owner = _native.Core(), os.getpid()
        self._numbers = itertools.count(_STOP_REQUEST + 1)
        self._listeners: dict[int, Listener] = {}
        self._loans: dict[int, object] = {}
        self._has_ended = False
        self.closed = threading.Event()
        try:
            interruptibly(self._core, lambda: self._core.start(model, options))
        except BaseException:
            self._core.close()
            raise
        self._postman = threading.Thread(target=self._deliver, name="stagepipe", daemon=True)
        self._postman.start()
        _LIVE.add(self)

    @property
    def core(self) -> _native.Core:
        if os.getpid() != self._owner:
            raise ClosedError(
                "this pipeline belongs to the process that this one was forked from; make one "
                "here, with the start method 'spawn', or call that one's `serve`"
            )
        return self._core

    def call(self, start: Callable[[int], None], listener: Listener, loan: object = None) -> None:
        """`start` gets the call's number. `loan` is kept until the engine has let go of it."""
        number = next(self._numbers)
        self._listeners[number] = listener
        if loan is not None:
            self._loans[number] = loan
        try:
            start(number)
        except Exception:  # Its loan stays: a signal's handler may have raised this.
            self._listeners.pop(number, None)
            raise

    def check_may_wait(self) -> None:
        """Raises where no answer could ever come."""
        if self.core and threading.current_thread() is self._postman:
            raise RuntimeError("a future's callback must not wait for its pipeline; use `submit`")

    def _deliver(self) -> None:
        is_last_round = False
        while not is_last_round:
            os.eventfd_read(self._core.descriptor())
            is_last_round = self._has_ended
            for number, letter in self._core.take():
                try:
                    self._hand_out(number, letter)
                except BaseException:  # From a future's callback. Other calls still need answers.
                    traceback.print_exc()
                del letter
        self.closed.set()

    def _hand_out(self, number: int, letter: _native.Letter) -> None:
        if number == _STOP_REQUEST:
            threading.Thread(target=self.close, name="stagepipe").start()
        elif letter is None:
            self._loans.pop(number, None)
        elif listener := self._listeners.get(number):
            if isinstance(letter, Exception) or letter[1]:
                self._listeners.pop(number, None)
            listener(letter)

    def close(self) -> None:
        """Answers what is open first."""
        if os.getpid() != self._owner:
            return
        try:
            interruptibly(self._core, self._core.close)
        finally:
            self.end()

    def drop(self) -> None:
        """Fails what is open. It waits for no thread of Python's, so a finalizer may call it."""
        if os.getpid() == self._owner:
            self._core.interrupt()
            self._core.close()
            self._has_ended = True
            os.eventfd_write(self._core.descriptor(), 1)

    def end(self) -> None:
        """As `drop`, and then waits until the last answer is out."""
        self.drop()
        if os.getpid() == self._owner and threading.current_thread() is not self._postman:
            self._postman.join()


_LIVE: weakref.WeakSet[Connection] = weakref.WeakSet()


@atexit.register
def _end_all() -> None:
    for connection in list(_LIVE):
        connection.end()
