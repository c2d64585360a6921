"""The gateway: the process that passes requests on to services, apart from the scheduler's."""
