"""A fake Kueue: it makes a Job's pods only once a ProvisioningRequest for them is provisioned."""

from tests.faults.objects import PodTemplate, Request

_RETRY_AFTER = 60


class Kueue:
    def __init__(self, cluster):
        self._cluster = cluster
        self._attempts = 0
        self._not_before = {}

    def admits(self, app):
        if app.request_class is None:
            return True
        request = app.request
        if not app.replicas:
            self._withdraw(app)
        elif request is None:
            self._ask(app)
        elif not app.admitted and (request.has("Failed") or request.has("BookingExpired")):
            self._withdraw(app)
            self._not_before[app] = self._cluster.clock.now + _RETRY_AFTER
            self._cluster.clock.after(_RETRY_AFTER, self._cluster.wake_controllers)
        else:
            app.admitted |= request.has("Provisioned")
        return app.admitted

    def _ask(self, app):
        if self._cluster.clock.now >= self._not_before.get(app, 0):
            self._attempts += 1
            name = f"{app.name}-capacity-{self._attempts}"
            self._cluster.save(PodTemplate(name=name, app=app))
            app.request = self._cluster.save(Request(name=name, app=app, count=app.replicas))

    def _withdraw(self, app):
        if app.request:
            self._cluster.remove(self._cluster.tables["podtemplates"][app.request.name])
            self._cluster.remove(app.request)
        app.request, app.admitted = None, False
