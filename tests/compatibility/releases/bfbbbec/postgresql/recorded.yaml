at: 1798277939.648377
report:
  events:
  - {at: 1798277937.0800056, exit_code: null, id: '1', job: null, kind: server-started, node: null, queue: null, state: null, text: the server started on head, user: null}
  - {at: 1798277937.0800056, exit_code: null, id: '2', job: null, kind: config-applied, node: null, queue: null, state: null, text: the server was started with a queue file, user: null}
  - {at: 1798277937.527812, exit_code: null, id: '3', job: null, kind: token-created, node: null, queue: null, state: null, text: 'root made token ad1016b567b3: user nobody', user: root}
  - {at: 1798277937.7318282, exit_code: null, id: '4', job: null, kind: token-created, node: null, queue: null, state: null, text: 'root made token 166bdbb836df: admin steward', user: root}
  - {at: 1798277937.9758005, exit_code: null, id: '5', job: null, kind: token-created, node: null, queue: null, state: null, text: 'root made token 92180a50ec0d: node rig', user: root}
  - {at: 1798277938.151806, exit_code: null, id: '6', job: null, kind: token-created, node: null, queue: null, state: null, text: 'root made token 8fd7463b8397: user gone', user: root}
  - {at: 1798277938.3278596, exit_code: null, id: '7', job: null, kind: token-revoked, node: null, queue: null, state: null, text: root revoked token 8fd7463b8397, user: root}
  - {at: 1798277938.7570074, exit_code: null, id: '8', job: null, kind: node-changed, node: rig, queue: null, state: online, text: node rig is online, user: null}
  - {at: 1798277939.0938993, exit_code: null, id: '9', job: '1', kind: job-submitted, node: null, queue: root.vision, state: null, text: job 1 of nobody was submitted to root.vision, user: nobody}
  - {at: 1798277939.0938993, exit_code: null, id: '10', job: '1', kind: job-started, node: null, queue: root.vision, state: null, text: 'job 1 of nobody started, after 0s', user: nobody}
  - {at: 1798277939.1486642, exit_code: 0, id: '11', job: '1', kind: job-ended, node: null, queue: root.vision, state: succeeded, text: job 1 of nobody succeeded, user: nobody}
  - {at: 1798277939.1750238, exit_code: null, id: '12', job: '2', kind: job-submitted, node: null, queue: root.default, state: null, text: job 2 of nobody was submitted to root.default, user: nobody}
  - {at: 1798277939.1750238, exit_code: null, id: '13', job: '2', kind: job-started, node: null, queue: root.default, state: null, text: 'job 2 of nobody started, after 0s', user: nobody}
  - {at: 1798277939.2321231, exit_code: 7, id: '14', job: '2', kind: job-ended, node: null, queue: root.default, state: failed, text: job 2 of nobody failed with code 7, user: nobody}
  - {at: 1798277939.2656658, exit_code: null, id: '15', job: '3', kind: job-submitted, node: null, queue: root.default, state: null, text: job 3 of nobody was submitted to root.default, user: nobody}
  - {at: 1798277939.2656658, exit_code: null, id: '16', job: '3', kind: job-started, node: null, queue: root.default, state: null, text: 'job 3 of nobody started, after 0s', user: nobody}
  - {at: 1798277939.3360236, exit_code: 0, id: '17', job: '3', kind: job-ended, node: null, queue: root.default, state: succeeded, text: job 3 of nobody succeeded, user: nobody}
  - {at: 1798277939.3618093, exit_code: null, id: '18', job: '4', kind: job-submitted, node: null, queue: root.default, state: null, text: job 4 of nobody was submitted to root.default, user: nobody}
  - {at: 1798277939.3618093, exit_code: null, id: '19', job: '4', kind: job-started, node: null, queue: root.default, state: null, text: 'job 4 of nobody started, after 0s', user: nobody}
  - {at: 1798277939.4038546, exit_code: null, id: '20', job: '5', kind: job-submitted, node: null, queue: root.default, state: null, text: job 5 of nobody was submitted to root.default, user: nobody}
  - {at: 1798277939.4328635, exit_code: null, id: '21', job: '5', kind: job-cancelled, node: null, queue: null, state: null, text: nobody cancelled job 5, user: nobody}
  - {at: 1798277939.4328635, exit_code: null, id: '22', job: '5', kind: job-ended, node: null, queue: root.default, state: cancelled, text: job 5 of nobody was cancelled, user: nobody}
  - {at: 1798277939.534119, exit_code: null, id: '23', job: '6', kind: job-submitted, node: null, queue: root.vision, state: null, text: job 6 of nobody was submitted to root.vision, user: nobody}
  list:
  - counts: {cancelled: 0, failed: 0, running: 0, succeeded: 0, waiting: 2}
    ended_at: null
    exit_code: null
    id: '6'
    name: waiting
    priority: 0
    queue: root.vision
    started_at: null
    state: waiting
    submitted_at: 1798277939.534119
    user: nobody
  - counts: {cancelled: 1, failed: 0, running: 0, succeeded: 0, waiting: 0}
    ended_at: 1798277939.4328635
    exit_code: null
    id: '5'
    name: cancelled
    priority: 0
    queue: root.default
    reason: cancelled by nobody
    started_at: null
    state: cancelled
    submitted_at: 1798277939.4038546
    user: nobody
  - counts: {cancelled: 0, failed: 0, running: 1, succeeded: 1, waiting: 1}
    ended_at: null
    exit_code: null
    id: '4'
    name: running
    priority: 0
    queue: root.default
    started_at: 1798277939.3618093
    state: running
    submitted_at: 1798277939.3618093
    user: nobody
  - counts: {cancelled: 0, failed: 0, running: 0, succeeded: 3, waiting: 0}
    ended_at: 1798277939.3360236
    exit_code: 0
    id: '3'
    name: array
    priority: 0
    queue: root.default
    reason: ''
    started_at: 1798277939.2656658
    state: succeeded
    submitted_at: 1798277939.2656658
    user: nobody
  - counts: {cancelled: 0, failed: 1, running: 0, succeeded: 0, waiting: 0}
    ended_at: 1798277939.2321231
    exit_code: 7
    id: '2'
    name: failed
    priority: 0
    queue: root.default
    reason: exited with code 7 (attempt 2)
    started_at: 1798277939.1750238
    state: failed
    submitted_at: 1798277939.1750238
    user: nobody
  - counts: {cancelled: 0, failed: 0, running: 0, succeeded: 1, waiting: 0}
    ended_at: 1798277939.1486642
    exit_code: 0
    id: '1'
    name: succeeded
    priority: 3
    queue: root.vision
    reason: ''
    started_at: 1798277939.0938993
    state: succeeded
    submitted_at: 1798277939.0938993
    user: nobody
  nodes:
  - name: rig
    rack: r1
    total: {cpus: 4, gpus: 1, mem_bytes: 8589934592}
  output:
    array:
    - {attempt: 1, data: dGFzayAwCg==, end: 7, index: 0, role: main, stream: stdout}
    - {attempt: 1, data: dGFzayAxCg==, end: 7, index: 1, role: main, stream: stdout}
    - {attempt: 1, data: dGFzayAyCg==, end: 7, index: 2, role: main, stream: stdout}
    cancelled: []
    failed:
    - {attempt: 1, data: YnJva2VuCg==, end: 7, index: 0, role: main, stream: stderr}
    - {attempt: 2, data: YnJva2VuCg==, end: 7, index: 0, role: main, stream: stderr}
    running:
    - {attempt: 1, data: MCBuYcOvdmUgJ3ZhbHVlJwo=, end: 17, index: 0, role: main, stream: stdout}
    - {attempt: 1, data: MSBuYcOvdmUgJ3ZhbHVlJwo=, end: 17, index: 1, role: main, stream: stdout}
    succeeded:
    - {attempt: 1, data: b3V0Cg==, end: 4, index: 0, role: main, stream: stdout}
    - {attempt: 1, data: ZXJyIP8K, end: 10, index: 0, role: main, stream: stderr}
    waiting: []
  status:
    array:
      counts: {cancelled: 0, failed: 0, running: 0, succeeded: 3, waiting: 0}
      cwd: /
      ended_at: 1798277939.3360236
      exit_code: 0
      first_failure: null
      gang: false
      headroom: null
      id: '3'
      name: array
      priority: 0
      queue: root.default
      reason: ''
      restarts: 0
      roles:
      - command: [sh, -c, echo task $ROTA_TASK_INDEX]
        min_tasks: 3
        name: main
        size: {cpus: 1, gpus: 0.5, mem_bytes: 0}
        tasks: 3
      started_at: 1798277939.2656658
      state: succeeded
      submitted_at: 1798277939.2656658
      tasks:
      - attempt: 1
        attempts:
        - cause: exited
          ended_at: 1798277939.28807
          exit_code: 0
          gpus: [0]
          message: exited with code 0
          node: rig
          number: 1
          ports: {}
          size: {cpus: 1, gpus: 0.5, mem_bytes: 0}
          stage: null
          started_at: 1798277939.2877018
        exit_code: 0
        gpus: [0]
        index: 0
        node: rig
        planned_node: null
        role: main
        state: succeeded
      - attempt: 1
        attempts:
        - cause: exited
          ended_at: 1798277939.3167348
          exit_code: 0
          gpus: [0]
          message: exited with code 0
          node: rig
          number: 1
          ports: {}
          size: {cpus: 1, gpus: 0.5, mem_bytes: 0}
          stage: null
          started_at: 1798277939.3160884
        exit_code: 0
        gpus: [0]
        index: 1
        node: rig
        planned_node: null
        role: main
        state: succeeded
      - attempt: 1
        attempts:
        - cause: exited
          ended_at: 1798277939.3289719
          exit_code: 0
          gpus: [0]
          message: exited with code 0
          node: rig
          number: 1
          ports: {}
          size: {cpus: 1, gpus: 0.5, mem_bytes: 0}
          stage: null
          started_at: 1798277939.3262975
        exit_code: 0
        gpus: [0]
        index: 2
        node: rig
        planned_node: null
        role: main
        state: succeeded
      time_s: null
      user: nobody
    cancelled:
      counts: {cancelled: 1, failed: 0, running: 0, succeeded: 0, waiting: 0}
      cwd: /
      ended_at: 1798277939.4328635
      exit_code: null
      first_failure: null
      gang: false
      headroom: null
      id: '5'
      name: cancelled
      priority: 0
      queue: root.default
      reason: cancelled by nobody
      restarts: 0
      roles:
      - command: [sh, -c, 'true']
        min_tasks: 1
        name: main
        size: {cpus: 1, gpus: 0, mem_bytes: 0}
        tasks: 1
      started_at: null
      state: cancelled
      submitted_at: 1798277939.4038546
      tasks:
      - attempt: 0
        attempts: []
        exit_code: null
        gpus: []
        index: 0
        node: null
        planned_node: null
        role: main
        state: cancelled
      time_s: null
      user: nobody
    failed:
      counts: {cancelled: 0, failed: 1, running: 0, succeeded: 0, waiting: 0}
      cwd: /
      ended_at: 1798277939.2321231
      exit_code: 7
      first_failure: {attempt: 1, index: 0, message: exited with code 7, node: rig, output: broken, role: main}
      gang: false
      headroom: null
      id: '2'
      name: failed
      priority: 0
      queue: root.default
      reason: exited with code 7 (attempt 2)
      restarts: 0
      roles:
      - command: [sh, -c, echo broken >&2; exit 7]
        min_tasks: 1
        name: main
        size: {cpus: 1, gpus: 0, mem_bytes: 0}
        tasks: 1
      started_at: 1798277939.1750238
      state: failed
      submitted_at: 1798277939.1750238
      tasks:
      - attempt: 2
        attempts:
        - cause: exited
          ended_at: 1798277939.1940718
          exit_code: 7
          gpus: []
          message: exited with code 7
          node: rig
          number: 1
          ports: {}
          size: {cpus: 1, gpus: 0, mem_bytes: 0}
          stage: null
          started_at: 1798277939.1930742
        - cause: exited
          ended_at: 1798277939.2238114
          exit_code: 7
          gpus: []
          message: exited with code 7
          node: rig
          number: 2
          ports: {}
          size: {cpus: 1, gpus: 0, mem_bytes: 0}
          stage: null
          started_at: 1798277939.2216282
        exit_code: 7
        gpus: []
        index: 0
        node: rig
        planned_node: null
        role: main
        state: failed
      time_s: null
      user: nobody
    running:
      counts: {cancelled: 0, failed: 0, running: 1, succeeded: 1, waiting: 1}
      cwd: /
      ended_at: null
      exit_code: null
      first_failure: null
      gang: false
      id: '4'
      name: running
      priority: 0
      queue: root.default
      restarts: 0
      roles:
      - command: [sh, -c, 'echo "$ROTA_TASK_INDEX $SUBMITTED"; [ $ROTA_TASK_INDEX.$ROTA_ATTEMPT != 1.1 ] || sleep 600']
        min_tasks: 3
        name: main
        size: {cpus: 1, gpus: 0, mem_bytes: 0}
        tasks: 3
      started_at: 1798277939.3618093
      state: running
      submitted_at: 1798277939.3618093
      tasks:
      - attempt: 1
        attempts:
        - cause: exited
          ended_at: 1798277939.3839397
          exit_code: 0
          gpus: []
          message: exited with code 0
          node: rig
          number: 1
          ports: {}
          size: {cpus: 1, gpus: 0, mem_bytes: 0}
          stage: null
          started_at: 1798277939.3837802
        exit_code: 0
        gpus: []
        index: 0
        node: rig
        planned_node: null
        role: main
        state: succeeded
      - attempt: 1
        attempts:
        - cause: null
          ended_at: null
          exit_code: null
          gpus: []
          message: ''
          node: rig
          number: 1
          ports: {}
          size: {cpus: 1, gpus: 0, mem_bytes: 0}
          stage: null
          started_at: 1798277939.409152
        exit_code: null
        gpus: []
        index: 1
        node: rig
        planned_node: null
        role: main
        state: running
      - attempt: 0
        attempts: []
        exit_code: null
        gpus: []
        index: 2
        node: null
        planned_node: null
        role: main
        state: waiting
      time_s: null
      user: nobody
    succeeded:
      counts: {cancelled: 0, failed: 0, running: 0, succeeded: 1, waiting: 0}
      cwd: /
      ended_at: 1798277939.1486642
      exit_code: 0
      first_failure: null
      gang: false
      headroom: null
      id: '1'
      name: succeeded
      priority: 3
      queue: root.vision
      reason: ''
      restarts: 0
      roles:
      - command: [sh, -c, echo out; printf 'err \377\n' >&2]
        min_tasks: 1
        name: main
        size: {cpus: 1, gpus: 0, mem_bytes: 0}
        tasks: 1
      started_at: 1798277939.0938993
      state: succeeded
      submitted_at: 1798277939.0938993
      tasks:
      - attempt: 1
        attempts:
        - cause: exited
          ended_at: 1798277939.1403453
          exit_code: 0
          gpus: []
          message: exited with code 0
          node: rig
          number: 1
          ports: {}
          size: {cpus: 1, gpus: 0, mem_bytes: 0}
          stage: null
          started_at: 1798277939.1399927
        exit_code: 0
        gpus: []
        index: 0
        node: rig
        planned_node: null
        role: main
        state: succeeded
      time_s: 259200000.0
      user: nobody
    waiting:
      counts: {cancelled: 0, failed: 0, running: 0, succeeded: 0, waiting: 2}
      cwd: /
      ended_at: null
      exit_code: null
      first_failure: null
      gang: true
      id: '6'
      name: waiting
      priority: 0
      queue: root.vision
      restarts: 0
      roles:
      - command: [sh, -c, 'echo "$SUBMITTED, $SHARED, $OWN"']
        min_tasks: 1
        name: first
        size: {cpus: 1, gpus: 0, mem_bytes: 0}
        tasks: 1
      - command: [sh, -c, 'echo "$SUBMITTED, $SHARED, $OWN"']
        min_tasks: 1
        name: second
        size: {cpus: 1, gpus: 0, mem_bytes: 0}
        tasks: 1
      started_at: null
      state: waiting
      submitted_at: 1798277939.534119
      tasks:
      - attempt: 0
        attempts: []
        exit_code: null
        gpus: []
        index: 0
        node: null
        planned_node: null
        role: first
        state: waiting
      - attempt: 0
        attempts: []
        exit_code: null
        gpus: []
        index: 0
        node: null
        planned_node: null
        role: second
        state: waiting
      time_s: 259200000.0
      user: nobody
  tokens:
  - {created_at: 1798277937.5145826, expires_at: null, id: ad1016b567b3, name: nobody, role: user}
  - {created_at: 1798277937.7244127, expires_at: null, id: 166bdbb836df, name: steward, role: admin}
  - {created_at: 1798277937.9683423, expires_at: null, id: 92180a50ec0d, name: rig, role: node}
  usage:
  - {cpu_hours: 0.00011870999449181433, gpu_hours: 1.4997075093990625e-05, mem_gib_hours: 0.0, queue: root.default, user: nobody}
  - {cpu_hours: 1.2901703828796787e-05, gpu_hours: 0.0, mem_gib_hours: 0.0, queue: root.vision, user: nobody}
tokens: {admin: rota-admin-9b1175e49b46fc1f00c3d8748e95835472a4f9d95cd2f969fb4b4eacf4b5ad97-3f21fba8ab6e830aebcf9d7425408cd918d93c5dfd5a62ec, node: rota-node-9b1175e49b46fc1f00c3d8748e95835472a4f9d95cd2f969fb4b4eacf4b5ad97-61bc49a22ebb577622eba0a0fe1c90d9126d9111f21d97bb, revoked: rota-user-9b1175e49b46fc1f00c3d8748e95835472a4f9d95cd2f969fb4b4eacf4b5ad97-3b88c3ed8809e503001e7cf7d0e68b23f71f6d7505b530d2, user: rota-user-9b1175e49b46fc1f00c3d8748e95835472a4f9d95cd2f969fb4b4eacf4b5ad97-4ae8c6dd2d66f3511a91a7858db3ac1ef21cdb3caebf7dc5}
