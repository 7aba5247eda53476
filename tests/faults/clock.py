"""Virtual time, and processes whose threads sleep in it. One runs at a time, so a seed always replays the same."""

import heapq
import itertools
import math

from greenlet import GreenletExit, getcurrent, greenlet

START = 1_767_225_600.0


class Clock:
    def __init__(self):
        self.now = 0.0
        self.main = getcurrent()
        self.halted = False
        self._events = []
        self._serial = itertools.count()

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._serial), action, arguments))

    def run(self, seconds):
        end = self.now + seconds
        while self._events and self._events[0][0] <= end and not self.halted:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now = self.now if self.halted else end


class Process:
    def __init__(self, clock):
        self.clock = clock
        self.alive = True
        self.frozen_until = -math.inf
        self._threads = []

    def spawn(self, work):
        def run():
            self.check()
            work()

        self._threads = [*(thread for thread in self._threads if not thread.dead), greenlet(run, self.clock.main)]
        self.clock.after(0, self._threads[-1].switch)

    def sleep(self, seconds, on_alarm=lambda wake: None):
        """`on_alarm` is given a function that ends the sleep early."""
        thread, asleep = getcurrent(), [True]

        def resume():
            if asleep and not thread.dead:
                asleep.clear()
                thread.switch()

        self.clock.after(seconds, resume)
        on_alarm(lambda *_: self.clock.after(0, resume))
        self.clock.main.switch()
        self.check()

    def check(self):
        if not self.alive:
            raise GreenletExit
        if self.clock.now < self.frozen_until:
            self.sleep(self.frozen_until - self.clock.now + 1e-6)

    def close(self):
        self.alive = False
        for thread in self._threads:
            if thread:
                thread.throw()
