"""Kubeflow's recurring runs. One can't be edited, and two may have the same name."""

from datetime import UTC, datetime
from typing import Any

from components.core.errors import InputError
from pipelines.kubeflow import cron
from pipelines.kubeflow.plan import Plan
from pipelines.kubeflow.service import Service


class Schedule:
    """The recurring run that has the recipe's `kubeflow.name`."""

    def __init__(self, service: Service) -> None:
        self._service, self._client, self._settings = service, service.client, service.settings

    def _existing(self) -> list[Any]:
        if not (schedules := self._service.schedules()):
            raise InputError(
                f"There is no schedule {self._settings.name} in the namespace "
                f"{self._settings.namespace}. Make one with --cron."
            )
        return schedules

    def listed(self) -> list[dict[str, Any]]:
        return [self._described(each) for each in self._service.schedules()]

    def _described(self, schedule: Any) -> dict[str, Any]:
        timing, is_paused = schedule.trigger.cron_schedule, schedule.mode == "DISABLE"
        times = cron.next_times(timing.cron, datetime.now(UTC)) if timing and not is_paused else []
        return {
            "name": schedule.display_name,
            "id": schedule.recurring_run_id,
            "cron": timing and timing.cron.removeprefix("0 "),
            "paused": is_paused,
            "next": [time.isoformat() for time in times],
            "url": self._service.url("recurringrun", schedule.recurring_run_id),
        }

    def set(self, plan: Plan, six_fields: str) -> None:
        """Replaces the schedule, making the new one first. A paused one stays paused."""
        version, before = self._service.upload(plan), self._service.schedules()
        self._service.create(
            self._client.create_recurring_run,
            self._settings.name,
            cron_expression=six_fields,
            max_concurrency="1",  # The API writes an int64 as text.
            no_catchup=True,
            enabled=not before or before[-1].mode != "DISABLE",
            **version,
        )
        self._each(self._client.delete_schedule, before)

    def pause(self) -> None:
        self._each(self._client.disable_recurring_run, self._existing())

    def resume(self) -> None:
        *older, newest = self._existing()
        self._each(self._client.enable_recurring_run, [newest])
        self._each(self._client.delete_schedule, older)

    def delete(self) -> None:
        self._each(self._client.delete_schedule, self._existing())

    def _each(self, change: Any, schedules: list[Any]) -> None:
        with self._service.explained():
            for each in schedules:
                change(each.recurring_run_id)
