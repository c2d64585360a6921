# Two teams and a common queue. Each may borrow what the others leave idle.
order: usage                # yesterday's heavy user goes after today's newcomer
max_per_user: {gpus: 8}
queues:
  vision:
    guarantee: 50%
  speech:
    guarantee: 25%
    max: 75%
  default:
    guarantee: 25%
    max_time: 12h
