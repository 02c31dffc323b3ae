"""The asyncio forms.

A call that is one request waits in its loop's completion queue, and borrows a thread of the loop's
executor only to copy. Collectives and state dicts are many requests in turn, and have a thread.
"""

from __future__ import annotations

import contextvars
import errno
import functools
import threading
import weakref
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from tensorfs import _abi, _core, _errors
from tensorfs._arguments import options
from tensorfs._lending import Lent
from tensorfs._streams import is_on_borrowed_thread, on_current_streams

if TYPE_CHECKING:
    import asyncio

_P = ParamSpec("_P")
_R = TypeVar("_R")

# What a call comes to: where to run it, its batch, and how to make a result of the batch's.
Plan = tuple[_core.Link, tuple[Any, ...], Callable[[list[Any]], _R]]

_BUDGET = 5  # its place among a batch's options, if it has one

_cancelled: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("cancelled")


def check_cancelled() -> None:
    """The extension calls this now and then during every wait."""
    event = _cancelled.get(None)
    if event is not None and event.is_set():
        # Once, so that what the call has begun can still be cleared up.
        event.clear()
        raise _errors.make(errno.EINTR, "the task was cancelled")


def _name_after(wrapper: _R, model: Callable[..., object], prefix: str) -> _R:
    functools.update_wrapper(wrapper, model)  # type: ignore[arg-type]
    name = prefix + model.__name__.lstrip("_")
    for attribute in "__name__", "__qualname__":
        setattr(wrapper, attribute, name)
    return wrapper


def _in_new_thread(work: Callable[[], _R]) -> asyncio.Future[_R]:
    """Not in the loop's executor, where calls that wait for each other could take every thread."""
    import asyncio
    import concurrent.futures

    future: concurrent.futures.Future[_R] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)


async def _outlast(future: asyncio.Future[Any], hurry: Callable[[], object]) -> bool:
    """Waits until nothing can touch the caller's memory. Returns whether the task was cancelled."""
    import asyncio

    was_cancelled = False
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            was_cancelled = True
            hurry()
    return was_cancelled


def _raise_cancelled(future: asyncio.Future[Any]) -> None:
    import asyncio

    future.exception()
    raise asyncio.CancelledError


def _in_executor(work: Callable[[], _R]) -> asyncio.Future[_R]:
    import asyncio

    return asyncio.get_running_loop().run_in_executor(None, work)


def threaded(
    function: Callable[_P, _R], waits: bool = True
) -> Callable[_P, Coroutine[Any, Any, _R]]:
    """A function that never `waits` for another program shares the executor's few threads."""

    async def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        context, cancelled = contextvars.copy_context(), threading.Event()
        context.run(_cancelled.set, cancelled)
        context.run(is_on_borrowed_thread.set, True)
        start = _in_new_thread if waits else _in_executor
        future = start(on_current_streams(lambda: context.run(function, *args, **kwargs)))
        if await _outlast(future, cancelled.set):
            _raise_cancelled(future)
        return future.result()

    return _name_after(call, function, "a")


def _consumes(batch: tuple[Any, ...]) -> bool:
    return bool(batch[0] == _abi.RECV or batch[-1][3] & _abi.CONSUME)


def _has_taken(batch: tuple[Any, ...], error: BaseException | None) -> bool:
    """Then it ends as if it had not been cancelled, since a cancelled task has no result."""
    results = vars(error).get("_results", ()) if error else [None]
    return _consumes(batch) and any(not isinstance(got, int) for got in results)


class _Completions:
    """One event loop's completion queue. It lasts while a task of that loop waits in it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._queue = loop, _core.Queue()
        self._awaited: dict[int, asyncio.Future[None]] = {}

    def expect(self, request: _core.Request) -> asyncio.Future[None]:
        if not self._awaited:
            self._loop.add_reader(self._queue.fileno(), self._dispatch)
        done = self._awaited[id(request)] = self._loop.create_future()
        request.report_to(self._queue)
        return done

    def _dispatch(self) -> None:
        while tag := self._queue.take():
            if done := self._awaited.pop(tag, None):
                done.set_result(None)
        if not self._awaited:
            self._loop.remove_reader(self._queue.fileno())


_completions: weakref.WeakValueDictionary[int, _Completions] = weakref.WeakValueDictionary()


def _write_back(lent: Lent, finish: Callable[[], list[Any]]) -> list[Any]:
    try:
        results = finish()
    except BaseException as error:
        lent.stand_ins.write_back(vars(error).get("_results", ()))
        raise
    lent.stand_ins.write_back(results)
    return results


def run(link: _core.Link, batch: tuple[Any, ...]) -> list[Any]:
    """For any batch that reads into the caller's tensors."""
    if type(batch[3]) is Lent:
        return _write_back(batch[3], lambda: link.run(*batch))
    return link.run(*batch)


async def _run(link: _core.Link, batch: tuple[Any, ...]) -> list[Any]:
    import asyncio

    loop = asyncio.get_running_loop()
    completions = _completions.get(id(loop)) or _completions.setdefault(
        id(loop), _Completions(loop)
    )
    request = link.start(*batch)
    was_cancelled = await _outlast(completions.expect(request), request.cancel)
    # Copying in and copying out take long enough to hold up other tasks.
    if batch[0] == _abi.PUT:
        has_gone_on = loop.run_in_executor(None, request.advance)
        was_cancelled |= await _outlast(has_gone_on, request.cancel)
        if was_cancelled:
            request.cancel()
        if has_gone_on.result():
            was_cancelled |= await _outlast(completions.expect(request), request.cancel)
    finish: Callable[[], list[Any]] = request.finish
    if type(batch[3]) is Lent:
        finish = functools.partial(_write_back, batch[3], finish)
    finished = loop.run_in_executor(None, finish)
    was_cancelled |= await _outlast(finished, request.cancel)
    if was_cancelled and batch[0] == _abi.SHARE and not finished.exception():
        # The caller gets no Share, and so may change its tensors at once.
        withdrawn = loop.run_in_executor(None, request.end_share, False, options(0))
        await _outlast(withdrawn, lambda: None)
        withdrawn.exception()
    if was_cancelled and not _has_taken(batch, finished.exception()):
        _raise_cancelled(finished)
    return finished.result()


def _explain(error: BaseException, batch: tuple[Any, ...]) -> None:
    """A batch that consumes keeps what it did take, as the error's `taken`.

    One with a budget names the destinations that it did fill, as `whole`.
    """
    results = _errors.take_results(error)
    # The node is told no key when it allocates, so its sentence names none.
    if batch[0] == _abi.ALLOC and isinstance(error, OSError):
        raise _errors.about(batch[1], batch[2][0], error) from None
    if len(batch[-1]) > _BUDGET:
        vars(error)["whole"] = [k for k, got in zip(batch[2], results, strict=False) if got is None]
    if _consumes(batch):
        outcomes = zip(batch[2], results, strict=False)
        vars(error)["taken"] = {key: got for key, got in outcomes if not isinstance(got, int)}


def blocking(planner: Callable[_P, Plan[_R]]) -> Callable[_P, _R]:
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        link, batch, conclude = planner(*args, **kwargs)
        try:
            return conclude(run(link, batch))
        except BaseException as error:
            _explain(error, batch)
            raise

    return _name_after(call, planner, "")


def awaitable(planner: Callable[_P, Plan[_R]]) -> Callable[_P, Coroutine[Any, Any, _R]]:
    async def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        link, batch, conclude = planner(*args, **kwargs)
        try:
            return conclude(await _run(link, batch))
        except OSError as error:
            _explain(error, batch)
            raise

    return _name_after(call, planner, "a")
