# Spark's shape of job. The driver starts first, and the job ends when it does.
name: driver-and-executors
roles:
  driver:
    master: true
    placement: round-robin
    mem: 256M
    retries: {max: unlimited, backoff: 1s, reset_after: 5s}   # Spark's --supervise
    command: [sh, -c, 'echo "driver on $ROTA_NODE"; sleep 3']
  executor:
    total_cpus: 6           # grows to this as room appears
    cpus: 2                 # leave this out for one executor a node, as wide as it can be
    tasks: 3                # at most
    mem: 256M
    placement: spread
    retries: 10
    command: [sh, -c, 'echo "executor with $ROTA_CPUS CPUs on $ROTA_NODE"; exec sleep 600']
