"""Other schedulers' policies, as queue files with one queue."""

_YARN = {
    "capacity.root.queues": "default",
    "capacity.root.default.capacity": "100",
    # What any GPU cluster on YARN changes. With one queue, the user limit would never bind.
    "capacity.resource-calculator": "DominantResourceCalculator",
    "capacity.user-limit-factor": "-1",
    "capacity.maximum-applications": "100000",
    "maximum-allocation-mb": str(2**31),
    "maximum-allocation-vcores": str(10**6),
}
_PROPERTIES = "".join(
    f"<property><name>yarn.scheduler.{name}</name><value>{value}</value></property>"
    for name, value in _YARN.items()
)

PRESETS = {
    "rota": "",
    "fifo": "order: fifo\nscheduler: {overtaking: false, reservations: {max_nodes: 0%}}",
    "yarn": f"<configuration>{_PROPERTIES}</configuration>",
    "spark": "order: fifo\nscheduler: {placement: spread, reservations: {max_nodes: 0%}}",
}
