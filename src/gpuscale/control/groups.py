"""The loop's dealings with each group's provider: reports, growth, deadlines and back-off."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, wait
from dataclasses import replace
from typing import TypeVar

from msgspec.structs import replace as changed

from gpuscale.control.actions import Deed, Record
from gpuscale.model.config import Backoff, NodeGroup, NodeGroupStatus, NodeTemplate, PolicySpec
from gpuscale.model.duration import show_duration
from gpuscale.model.errors import ClusterError
from gpuscale.model.machines import GroupReport
from gpuscale.model.meta import epoch, moment
from gpuscale.model.wording import counted
from gpuscale.planning.state import GroupState
from gpuscale.providers.interface import Provider, ProviderError

T = TypeVar("T")
MakeProvider = Callable[[NodeGroup], Provider]
_Answer = tuple[GroupReport, NodeTemplate | None]

_PATIENCE = 1.0
"""How long a step waits for reports. A slower provider's report is taken up by a later step."""
_WRITE_PATIENCE = 3.0
_SILENCE = 60.0
_TEMPLATE_AGE = 600.0
_BRIEF_BACKOFF = 15.0
_FORGIVEN_AFTER = 3 * 3600.0
_RIVALRY_WINDOW = 1800.0


class ManagedGroup:
    def __init__(
        self, group: NodeGroup, make_provider: MakeProvider, record: Record, executor: Executor | None
    ) -> None:
        self.group = group
        self._executor = executor
        self.state = GroupState(group.status)
        self.rival = ""
        """What else resizes it. Unless the group says `takeOver`, it is then only a dry run."""
        self.reported_at = -math.inf
        self._make_provider = make_provider
        self._record = record
        self._provider: Provider | None = None
        self._asking: tuple[Future[_Answer], float] | None = None
        self._template_at = -math.inf
        self._wrote = True
        self._trouble = ""
        self._surprises: list[float] = []

    def update(self, group: NodeGroup) -> None:
        if group.spec.provider != self.group.spec.provider:
            self._provider, self._asking, self.state.report = None, None, None
            self.reported_at = self._template_at = -math.inf
            self._wrote = True
        if group.spec.paused and (self.state.status.backoff or self.state.status.failed_boots):
            self.set_status(backoff=None, failed_boots=0)  # pausing is how an operator restarts a stopped group
        self.group = group

    def set_status(self, **fields: object) -> None:
        self.state.status = changed(self.state.status, **fields)

    def _call(self, action: Callable[[Provider], T]) -> T:
        """A provider's bug is that group's failure, not the loop's."""
        try:
            self._provider = self._provider or self._make_provider(self.group)
            return action(self._provider)
        except ProviderError:
            raise
        except Exception as error:
            raise ProviderError(str(error) if isinstance(error, ClusterError) else repr(error)) from error

    def _fetch(self, with_template: bool) -> _Answer:
        report, template = self._call(lambda provider: provider.report()), self.state.template
        if with_template:
            try:
                template = self._call(lambda provider: provider.template())
            except ProviderError as error:
                self._trouble = f"the provider of group {self.group.name} gave no template: {error}"
        return report, template

    def ask(self, now: float, change: Callable[[Provider], None] | None = None) -> Future[None]:
        """Have the provider make a change, if any, and then report. Returns how the change itself went."""
        with_template = change is None and now - self._template_at > _TEMPLATE_AGE
        self._template_at = now if with_template else self._template_at
        outcome: Future[None] = Future()
        answer: Future[_Answer] = Future()

        def work() -> None:
            _settle(outcome, lambda: self._call(change) if change else None)
            # Read the group again whatever came of it: an error may hide a change that was made.
            _settle(answer, lambda: self._fetch(with_template))

        self._asking = answer, now
        if self._executor:
            self._executor.submit(work)
        else:
            work()
        return outcome

    def listen(self, now: float) -> None:
        if self._asking is None:
            return
        future, asked = self._asking
        if not future.done():
            if self.state.report is None or now - asked > _SILENCE:
                self.state.out_of_reach = "its provider has not answered yet"
            return
        self._asking, self.reported_at = None, now
        if self._trouble:
            self._record(Deed(now, "notice", self.group.name, self._trouble))
            self._trouble = ""
        try:
            report, self.state.template = future.result()
        except ProviderError as error:
            self.state.out_of_reach = f"its provider fails: {error}"
            self._template_at = -math.inf if self.state.template is None else self._template_at
            return
        if not self._wrote and self.state.report and report.target != self.state.report.target:
            self._surprises.append(now)
        self._surprises = [at for at in self._surprises if now - at < _RIVALRY_WINDOW]
        self.state.report, self.state.out_of_reach, self._wrote = report, "", False

    @property
    def awaited(self) -> Future[_Answer] | None:
        return self._asking[0] if self._asking else None

    def signs_of_rival(self) -> str:
        """One resize from outside is an operator's. More are another autoscaler's."""
        if len(self._surprises) > 1:
            return f"something else has resized it {len(self._surprises)} times in {show_duration(_RIVALRY_WINDOW)}"
        return self.state.report.rival if self.state.report else ""

    def _write(self, change: Callable[[Provider], None], now: float) -> None:
        """A slow provider is left to finish by itself. Until it has, its group is neither grown nor shrunk."""
        if self.state.out_of_reach:
            raise ProviderError(self.state.out_of_reach)
        self._wrote = True
        outcome = self.ask(now, change)
        if self.awaited and wait([self.awaited], _WRITE_PATIENCE).not_done:
            self.state.out_of_reach = "its provider has not answered yet"
        self.listen(now)
        if not outcome.done():
            raise ProviderError(self.state.out_of_reach)
        outcome.result()

    def delete(self, provider_id: str, now: float) -> None:
        self._write(lambda provider: provider.delete(provider_id), now)

    def take_back(self, now: float) -> None:
        self._write(lambda provider: provider.take_back(), now)

    def grow(self, add: int, pods: tuple[str, ...], why: str, policy: PolicySpec, now: float) -> bool:
        before = self.state.report or GroupReport(0)
        target = before.target + add
        try:
            self._write(lambda provider: provider.grow(target), now)
        except ProviderError as error:
            unsure = bool(self.state.out_of_reach) and error.kind == "other"
            if not unsure and (self.state.report or before).target < target:
                self.back_off(error.kind, str(error), pods, policy, now)
                return False
        if self.state.out_of_reach:
            # Until the provider says otherwise they are on their way, or the same pods would be bought for twice.
            self.state.report = replace(before, target=target)
        self.set_status(last_scale_up=moment(now))
        message = f"adding {counted(add, 'node')} to {self.group.name} ({before.target} to {target}) {why}"
        self._record(Deed(now, "scale-up", self.group.name, message, add, pods=pods))
        return True

    def back_off(self, reason: str, message: str, pods: tuple[str, ...], policy: PolicySpec, now: float) -> None:
        """Each failure after the last back-off ran out doubles the wait. Those during it do not."""
        last = self.state.status.backoff
        if last and now < epoch(last.until):
            return
        failures = last.failures + 1 if last and now - epoch(last.until) < _FORGIVEN_AFTER else 1
        first = policy.backoff.initial.seconds
        first = min(first, _BRIEF_BACKOFF) if reason in ("throttled", "other") else first
        length = min(first * 2 ** min(failures - 1, 20), max(policy.backoff.max.seconds, first))
        self.set_status(backoff=Backoff(moment(now + length), reason, message[:1000], failures))
        if reason == "failed-boot":
            self.set_status(failed_boots=self.state.status.failed_boots + 1)
        stopped = self.state.status.failed_boots >= policy.backoff.max_failed_boots
        outcome = "stopped" if stopped else f"backed off for {show_duration(length)}"
        text = f"group {self.group.name} is {outcome} ({reason}): {message}"
        self._record(Deed(now, "scale-up-failed", self.group.name, text, pods=pods, reason=reason))

    def note_success(self, now: float) -> None:
        """A new node came up. A back-off still running stays: part of a request can succeed and the rest fail."""
        backoff = self.state.status.backoff
        running = backoff if backoff and now < epoch(backoff.until) else None
        self.set_status(failed_boots=0, backoff=running)

    def adopt(self, status: NodeGroupStatus, learned: NodeTemplate | None, digest: str) -> None:
        """Take over what the survey made of the status."""
        if status is not self.state.status or status.learned_template is not learned or status.spec_digest != digest:
            self.state.status = changed(status, learned_template=learned, spec_digest=digest)


def _settle(future: Future[T], call: Callable[[], T]) -> None:
    try:
        future.set_result(call())
    except ProviderError as error:
        future.set_exception(error)


def refresh(groups: Mapping[str, ManagedGroup], older_than: float, now: float) -> None:
    """Ask together, so that a slow provider holds up no other."""
    due = [each for each in groups.values() if each.reported_at <= older_than and each.awaited is None]
    for each in due:
        each.ask(now)
    if slow := [each.awaited for each in due if each.awaited and not each.awaited.done()]:
        wait(slow, _PATIENCE)
    for each in groups.values():
        each.listen(now)
