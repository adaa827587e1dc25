"""Dispatches a run's ready steps to threads, and returns their events to Dagster."""

import contextvars
import ctypes
import heapq
import inspect
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

import dagster as dg

from seeknal_dagster.common.errors import RunCancelledError
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.execution.run_tags import COMMAND_TAG

_POLL_INTERVAL_SECONDS = 0.05
_STATUS_INTERVAL_SECONDS = 1.0
_CANCEL_TIMEOUT_SECONDS = 20.0
_CANCEL_STATUSES = [dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED]


class _StepResult(NamedTuple):
    step_key: str
    events: list[dg.DagsterEvent]
    error: BaseException | None


class _StepThread(threading.Thread):
    """Runs queued steps in order. It is a daemon, since a hand-written step may never return."""

    def __init__(self, run_step: Callable[[dagster_internals.StepExecutionContext], None]) -> None:
        super().__init__(daemon=True)
        self._run_step = run_step
        self.queue: SimpleQueue[dagster_internals.StepExecutionContext | None] = SimpleQueue()
        self.start()

    def run(self) -> None:
        with suppress(
            dagster_internals.DagsterExecutionInterruptedError
        ):  # if it arrives between steps
            while step_context := self.queue.get():
                # A fresh context, so that nothing a step sets reaches the next.
                contextvars.Context().run(self._run_step, step_context)


class StepScheduler:
    """Runs the steps of one execution plan concurrently, by priority and then by critical path."""

    def __init__(
        self,
        context: dagster_internals.PlanExecutionContext,
        plan: dagster_internals.ExecutionPlan,
        slot_count: int,
        weights: Mapping[str, int],
        engines: Sequence[Engine],
        external_steps: Collection[str],
        partitioned_steps: Collection[str],
    ) -> None:
        """`weights` has the steps that occupy more than one slot.

        One of `partitioned_steps` runs after another has failed for only some of its partitions.
        """
        self._partitioned_steps = partitioned_steps
        self._incomplete_steps: set[str] = set()
        self._dependencies = plan.get_executable_step_deps()
        self._context, self._plan, self._slot_count, self._weights = (
            context,
            plan,
            slot_count,
            weights,
        )
        self._engines, self._external_steps = engines, external_steps
        self._depths = _compute_depths(plan, self._dependencies)
        self._ready: list[tuple[int, int, str, dagster_internals.StepExecutionContext]] = []
        self._running: dict[str, _StepThread] = {}
        self._idle_threads: list[_StepThread] = []
        self._results: SimpleQueue[_StepResult] = SimpleQueue()
        self._event_loop_lock = threading.Lock()
        self._next_poll_time = 0.0
        self._next_status_check = time.monotonic() + _STATUS_INTERVAL_SECONDS

    def iterate_events(self) -> Iterator[dg.DagsterEvent]:
        """Run the plan and yield its events. On a cancel, stop the running steps and raise."""
        context = self._context
        with (
            dagster_internals.InstanceConcurrencyContext(
                context.instance, context.dagster_run
            ) as pools,
            self._plan.start(context.retry_mode, instance_concurrency_context=pools) as active,
        ):
            try:
                while not active.is_complete:
                    if self._is_cancelled(active):
                        raise dagster_internals.DagsterExecutionInterruptedError(
                            str(RunCancelledError())
                        )
                    yield from self._poll_ready_steps(active, pools)
                    self._start_ready_steps()
                    if not active.is_complete:
                        with suppress(Empty):
                            yield from self._handle_result(
                                self._results.get(timeout=_POLL_INTERVAL_SECONDS), active, pools
                            )
            finally:
                self._stop_running_steps()
                # After a cancel, other runs would wait for these pool slots indefinitely.
                for key in [*self._running, *(key for _, _, key, _ in self._ready)]:
                    pools.free_step(key)

    def _poll_ready_steps(
        self,
        active: dagster_internals.ActiveExecution,
        pools: dagster_internals.InstanceConcurrencyContext,
    ) -> Iterator[dg.DagsterEvent]:
        """Queue the ready steps. That scans every waiting step, so large plans poll rarely."""
        start_time = time.monotonic()
        if len(self._ready) >= self._slot_count and start_time < self._next_poll_time:
            return
        yield from active.plan_events_iterator(self._context)
        steps = active.get_steps_to_execute()
        yield from active.concurrency_event_iterator(self._context)
        known_state = active.get_known_state() if steps else None
        self._next_poll_time = start_time + 50 * (time.monotonic() - start_time)
        for step in steps:
            failed_steps = self._incomplete_steps.intersection(self._dependencies.get(step.key, ()))
            if failed_steps and step.key not in self._partitioned_steps:
                self._context.for_step(step).log.error(
                    f"{step.key} is not executed, because {min(failed_steps)} failed."
                )
                active.mark_abandoned(step.key)
                pools.free_step(step.key)
                continue
            priority = int(step.tags.get(dagster_internals.PRIORITY_TAG, 0))
            step_context = self._context.for_step(step, known_state)
            assert isinstance(step_context, dagster_internals.StepExecutionContext)
            entry = (-priority, -self._depths.get(step.key, 0), step.key, step_context)
            heapq.heappush(self._ready, entry)

    def _start_ready_steps(self) -> None:
        while (
            self._ready
            and sum(self._weights.get(key, 1) for key in self._running) < self._slot_count
        ):
            *_, key, step_context = heapq.heappop(self._ready)
            thread = self._running[key] = (
                self._idle_threads.pop() if self._idle_threads else _StepThread(self._run_step)
            )
            thread.queue.put(step_context)

    def _run_step(self, step_context: dagster_internals.StepExecutionContext) -> None:
        """Dagster logs events as they are created, so they can be returned after the step."""
        events: list[dg.DagsterEvent] = []
        failure = None
        try:
            with self._event_loop_lock if _is_async(step_context) else nullcontext():
                events.extend(dagster_internals.dagster_event_sequence_for_step(step_context))
            events.extend(list(dagster_internals.trigger_hooks(step_context, events)))
        except BaseException as error:
            failure = error
        self._results.put(_StepResult(step_context.step.key, events, failure))

    def _handle_result(
        self,
        result: _StepResult,
        active: dagster_internals.ActiveExecution,
        pools: dagster_internals.InstanceConcurrencyContext,
    ) -> Iterator[dg.DagsterEvent]:
        self._idle_threads.append(self._running.pop(result.step_key))
        for event in result.events:
            yield event
            if event.is_step_failure and self._has_partial_output(result):
                # The event still fails the run.
                self._incomplete_steps.add(result.step_key)
                active.mark_success(result.step_key)
                pools.free_step(result.step_key)
            else:
                active.handle_event(event)
        if result.error:
            raise result.error
        active.verify_complete(self._context, result.step_key)

    def _has_partial_output(self, result: _StepResult) -> bool:
        return result.step_key in self._partitioned_steps and any(
            event.is_successful_output
            and not self._plan.get_step_output(
                event.step_output_data.step_output_handle
            ).properties.asset_check_key
            for event in result.events
        )

    def _is_cancelled(self, active: dagster_internals.ActiveExecution) -> bool:
        is_interrupted = active.check_for_interrupts()
        if not is_interrupted and time.monotonic() < self._next_status_check:
            return False
        # The UI cannot signal a run that it did not launch, but it can change its status.
        self._next_status_check = time.monotonic() + _STATUS_INTERVAL_SECONDS
        instance, run = self._context.instance, self._context.dagster_run
        is_stopping = bool(
            instance.get_run_ids(dg.RunsFilter([run.run_id], statuses=_CANCEL_STATUSES))
        )
        if is_interrupted and not is_stopping and COMMAND_TAG in run.tags:
            instance.report_run_canceling(run, "Interrupted from the terminal.")
        return is_interrupted or is_stopping

    def _stop_running_steps(self) -> None:
        for thread in [*self._idle_threads, *self._running.values()]:
            thread.queue.put(None)
        for key, thread in self._running.items():
            if key in self._external_steps and thread.ident:
                # The only way to interrupt Python code on another thread.
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread.ident),
                    ctypes.py_object(dagster_internals.DagsterExecutionInterruptedError),
                )
        deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
        for thread in self._running.values():
            while thread.is_alive() and time.monotonic() < deadline:
                for engine in self._engines:
                    engine.cancel()
                thread.join(_POLL_INTERVAL_SECONDS)


def _is_async(step_context: dagster_internals.StepExecutionContext) -> bool:
    """A run has one event loop, which its resources are bound to and one thread can drive."""
    compute = step_context.op_def.compute_fn
    function = getattr(compute, "decorated_fn", compute)
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _compute_depths(
    plan: dagster_internals.ExecutionPlan, dependencies: Mapping[str, Collection[str]]
) -> dict[str, int]:
    """The length of the longest chain that waits on each step. The longest starts first."""
    depths: dict[str, int] = {}
    for step in reversed(plan.get_steps_to_execute_in_topo_order()):
        for parent in dependencies.get(step.key, ()):
            depths[parent] = max(depths.get(parent, 0), depths.get(step.key, 0) + 1)
    return depths
