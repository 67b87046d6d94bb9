"""The deployment's state for Prometheus, read from the database at each scrape."""

import time
from collections import Counter

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from studio.service.admin import Admin
from studio.store.store import Store


def exposition(admin: Admin, store: Store) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"modelport_{name}", meaning, labels, registry=registry)

    jobs = gauge("jobs", "Stored jobs.", "queue", "state")
    for state in ("queued", "running", "done", "failed", "cancelled"):
        jobs.labels("convert", state).set(0)
    for queue, state, count in admin.job_counts():
        jobs.labels(queue, state).set(count)
    waiting = [job.created.timestamp() for job in admin.queue() if job.state == "queued"]
    gauge("oldest_queued_seconds", "Age of the oldest waiting job.").set(
        time.time() - min(waiting) if waiting else 0
    )
    workers = [worker for worker in admin.workers() if worker.alive]
    gauge("workers", "Workers with a recent heartbeat.").set(len(workers))
    vendors = {device["id"]: device["vendor"] for worker in workers for device in worker.devices}
    devices = gauge("devices", "GPUs that live workers have.", "vendor")
    for vendor, count in Counter(vendors.values()).items():
        devices.labels(vendor).set(count)
    users = admin.users()
    gauge("users", "Accounts.").set(len(users))
    gauge("stored_bytes", "Uploads and results, as quotas count them.").set(
        sum(u.stored for u in users)
    )
    gauge("free_bytes", "Room left in the data folder.").set(max(store.files.free(), 0))
    return generate_latest(registry)
