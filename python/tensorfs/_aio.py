"""The asyncio forms.

A call that is one request waits in its loop's completion queue, and borrows a thread of the loop's
executor only to copy. Collectives and state dicts are many requests in turn, and have a thread.
"""

from __future__ import annotations

import contextlib
import contextvars
import errno
import functools
import threading
import time
import weakref
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from tensorfs import _abi, _core, _errors
from tensorfs._arguments import options
from tensorfs._lending import OnGpu
from tensorfs._streams import (
    LEGACY_STREAM,
    PER_THREAD_STREAM,
    is_on_borrowed_thread,
    on_current_streams,
)

if TYPE_CHECKING:
    import asyncio

_P = ParamSpec("_P")
_R = TypeVar("_R")

# What a call comes to: where to run it, its batch, and how to make a result of the batch's.
Plan = tuple[_core.Link, tuple[Any, ...], Callable[[list[Any]], _R]]

_TIMEOUT, _STREAM, _BUDGET = 0, 4, 5  # places among a batch's options, which may lack the last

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
        self._turns: dict[object, set[asyncio.Future[None]]] = {}

    @contextlib.contextmanager
    def turn_for(self, subject: object) -> Iterator[set[asyncio.Future[None]]]:
        """Gives the earlier turns for that subject that have not ended."""
        turns, own = self._turns.setdefault(subject, set()), self._loop.create_future()
        earlier = turns.copy()
        turns.add(own)
        try:
            yield earlier
        finally:
            own.set_result(None)
            turns.remove(own)
            if not turns:
                del self._turns[subject]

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


def _start_may_wait(batch: tuple[Any, ...]) -> bool:
    """These wait for the caller's stream before they ask the node."""
    op, terms = batch[0], batch[-1]
    waits = op == _abi.SHARE or (op == _abi.GET and (_consumes(batch) or len(terms) > _BUDGET))
    return waits and (type(batch[3]) is OnGpu or terms[2] >= _abi.FIRST_GPU)


async def _start_aside(
    completions: _Completions, link: _core.Link, batch: tuple[Any, ...]
) -> tuple[_core.Request, bool]:
    """Also returns whether the task was cancelled. Calls for one key keep their order."""
    import asyncio

    terms = list(batch[-1])
    if terms[_STREAM] == PER_THREAD_STREAM:
        terms[_STREAM] = LEGACY_STREAM  # which waits for every thread's
    context, cancelled = contextvars.copy_context(), threading.Event()
    context.run(_cancelled.set, cancelled)
    with completions.turn_for((batch[1], *batch[2][:1])) as earlier:
        since = time.monotonic()
        if earlier:
            await asyncio.wait(earlier, timeout=terms[_TIMEOUT] / 1000 or None)
        if terms[_TIMEOUT]:
            terms[_TIMEOUT] = max(terms[_TIMEOUT] - int(1000 * (time.monotonic() - since)), 1)
        started = _in_new_thread(lambda: context.run(link.start, *batch[:-1], tuple(terms)))
        was_cancelled = await _outlast(started, cancelled.set)
    if was_cancelled:
        started.result().cancel()
    return started.result(), was_cancelled


async def _run(link: _core.Link, batch: tuple[Any, ...]) -> list[Any]:
    import asyncio

    loop = asyncio.get_running_loop()
    completions = _completions.get(id(loop)) or _completions.setdefault(
        id(loop), _Completions(loop)
    )
    if _start_may_wait(batch):
        request, was_cancelled = await _start_aside(completions, link, batch)
    else:
        request, was_cancelled = link.start(*batch), False
    was_cancelled |= await _outlast(completions.expect(request), request.cancel)
    # Copying in and copying out take long enough to hold up other tasks.
    if batch[0] == _abi.PUT:
        has_gone_on = loop.run_in_executor(None, request.advance)
        was_cancelled |= await _outlast(has_gone_on, request.cancel)
        if was_cancelled:
            request.cancel()
        if has_gone_on.result():
            was_cancelled |= await _outlast(completions.expect(request), request.cancel)
    finished = loop.run_in_executor(None, request.finish)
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
            return conclude(link.run(*batch))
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
