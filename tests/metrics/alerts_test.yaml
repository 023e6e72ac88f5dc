# For `promtool test rules`. A case without exp_alerts expects none.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
- name: a hang, until it is over
  interval: 1m
  input_series:
  - {series: 'hangwatch_incidents_open{job_id="a",kind="hang",cause="rank-blocked"}', values: 1 1 stale}
  alert_rule_test:
  - alertname: TrainingJobHangs
    eval_time: 0m
    exp_alerts:
    - exp_labels: {job_id: a, kind: hang, cause: rank-blocked, severity: critical}
      exp_annotations:
        summary: "Job a hangs: rank-blocked"
        description: The launcher's log names the rank, the line and the bundle.
  - {alertname: TrainingJobHangs, eval_time: 2m}

- name: a slowdown that lasts, a short one, and a crash, none of which is a hang
  interval: 1m
  input_series:
  - {series: 'hangwatch_incidents_open{job_id="a",kind="slowdown",cause="straggler"}', values: 1x20}
  - {series: 'hangwatch_incidents_open{job_id="b",kind="slowdown",cause="straggler"}', values: 1x8 stale}
  - {series: 'hangwatch_incidents_open{job_id="c",kind="crash",cause="exception"}', values: 1x20}
  alert_rule_test:
  - {alertname: TrainingJobSlowedDown, eval_time: 8m}
  - alertname: TrainingJobSlowedDown
    eval_time: 10m
    exp_alerts:
    - exp_labels: {job_id: a, kind: slowdown, cause: straggler, severity: warning}
      exp_annotations: {summary: "Job a has slowed down: straggler"}
  - {alertname: TrainingJobHangs, eval_time: 10m}

- name: a long stall, and two checkpoints of ten minutes
  interval: 1m
  input_series:
  - {series: 'hangwatch_stalls_open{job_id="a"}', values: 1x20}
  - {series: 'hangwatch_stalls_open{job_id="b"}', values: 1x9 0 1x9}
  alert_rule_test:
  - {alertname: TrainingJobStalls, eval_time: 14m}
  - alertname: TrainingJobStalls
    eval_time: 20m
    exp_alerts:
    - exp_labels: {job_id: a, severity: info}
      exp_annotations:
        summary: Job a has paused for long, which may be normal
        description: "`hangwatch status` names the rank and the line."

- name: ranks that are never seen, a silent host, and a job whose ranks are slow to start
  interval: 1m
  input_series:
  - {series: 'hangwatch_ranks_expected{job_id="a"}', values: 16x10}
  - {series: 'hangwatch_ranks_seen{job_id="a"}', values: 8x10}
  - {series: 'hangwatch_hosts_silent{job_id="a"}', values: 0x10}
  - {series: 'hangwatch_ranks_expected{job_id="b"}', values: 16x10}
  - {series: 'hangwatch_ranks_seen{job_id="b"}', values: 16x10}
  - {series: 'hangwatch_hosts_silent{job_id="b"}', values: 1x10}
  - {series: 'hangwatch_ranks_expected{job_id="c"}', values: 16x10}
  - {series: 'hangwatch_ranks_seen{job_id="c"}', values: 8x4 16x5}
  - {series: 'hangwatch_hosts_silent{job_id="c"}', values: 0x10}
  alert_rule_test:
  - {alertname: HangwatchSeesOnlyPartOfAJob, eval_time: 4m}
  - alertname: HangwatchSeesOnlyPartOfAJob
    eval_time: 5m
    exp_alerts:
    - exp_labels: {job_id: a, severity: warning}
      exp_annotations:
        summary: Some hosts of job a are not watched
        description: Check that they can reach the coordinator's port, and have its secret.
    - exp_labels: {job_id: b, severity: warning}
      exp_annotations:
        summary: Some hosts of job b are not watched
        description: Check that they can reach the coordinator's port, and have its secret.

- name: an agent that is cut off, one that has no ranks, and one that is connected
  interval: 1m
  input_series:
  - {series: 'hangwatch_agent_connected{job_id="a",instance="node1"}', values: 0x10}
  - {series: 'hangwatch_agent_ranks{job_id="a",instance="node1"}', values: 8x10}
  - {series: 'hangwatch_agent_connected{job_id="a",instance="node2"}', values: 0x10}
  - {series: 'hangwatch_agent_ranks{job_id="a",instance="node2"}', values: 0x10}
  - {series: 'hangwatch_agent_connected{job_id="a",instance="node3"}', values: 1x10}
  - {series: 'hangwatch_agent_ranks{job_id="a",instance="node3"}', values: 8x10}
  alert_rule_test:
  - {alertname: HangwatchAgentIsCutOff, eval_time: 4m}
  - alertname: HangwatchAgentIsCutOff
    eval_time: 5m
    exp_alerts:
    - exp_labels: {job_id: a, instance: node1, severity: warning}
      exp_annotations: {summary: "node1 has ranks of job a, and no coordinator"}
