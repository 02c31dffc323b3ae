"""The asyncio forms. A read is a descriptor that the loop watches; the rest borrow a thread."""

from __future__ import annotations

import contextvars
import errno
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from tensorfs import _abi, _core, _errors

if TYPE_CHECKING:
    import asyncio

_P = ParamSpec("_P")
_R = TypeVar("_R")

# What a read comes to: where to run it, its batch, and how to make a result of the batch's.
Plan = tuple[_core.Link, tuple[Any, ...], Callable[[list[Any]], _R]]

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


def threaded(function: Callable[_P, _R]) -> Callable[_P, Coroutine[Any, Any, _R]]:
    async def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        context, cancelled = contextvars.copy_context(), threading.Event()
        context.run(_cancelled.set, cancelled)
        future = _in_new_thread(lambda: context.run(function, *args, **kwargs))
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


async def _run(link: _core.Link, batch: tuple[Any, ...]) -> list[Any]:
    import asyncio

    loop, request = asyncio.get_running_loop(), link.start(*batch)
    ready: asyncio.Future[None] = loop.create_future()

    def stop_watching() -> None:
        loop.remove_reader(request.fileno())
        if not ready.done():
            ready.set_result(None)

    loop.add_reader(request.fileno(), stop_watching)
    was_cancelled = False
    try:
        await ready
    except asyncio.CancelledError:
        was_cancelled = True
        request.cancel()
    finally:
        stop_watching()

    # Finishing copies the tensors out, which takes long enough to hold up other tasks.
    finished = loop.run_in_executor(None, request.finish)
    was_cancelled |= await _outlast(finished, request.cancel)
    if was_cancelled and not _has_taken(batch, finished.exception()):
        _raise_cancelled(finished)
    return finished.result()


def _explain(error: BaseException, batch: tuple[Any, ...]) -> None:
    """A batch that consumes keeps what it did take, as the error's `taken`."""
    results = _errors.take_results(error)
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
