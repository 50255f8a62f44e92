# Each alert stays quiet for a broker that is well, and fires for one that is not.

rule_files: [alerts.yml]

tests:
  - name: a cluster
    interval: 1m
    input_series:
      - {series: 'culex_ready', values: 1 0 1 1 0x70}
      - {series: 'culex_cluster_warnings', values: 0 1 0 0 1x70}
      - {series: 'culex_cluster_unserved_shards', values: 0 2 0 0 2x70}
      - {series: 'culex_store_size_bytes{shard="0"}', values: 10x3 40x70}
      - {series: 'culex_store_size_bytes{shard="1"}', values: 10x3 40x70}
      - {series: 'culex_store_spare_bytes{shard="0"}', values: 80x3 20x70}
      - {series: 'culex_store_spare_bytes{shard="1"}', values: 80x3 20x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2m, exp_samples: []}
    alert_rule_test:
      - alertname: CulexNodeNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "This broker cannot serve clients. /readyz gives the cause."}
      - alertname: CulexShardsUnserved
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The clients of 2 shards cannot connect here. `culex ctl status` gives the cause."
      - alertname: CulexDiskFilling
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The store has taken 80% of its room on the disk."}
      - alertname: CulexClusterDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The cluster may not outlive another fault. `culex cluster status` says why."

  - name: the broker and its store
    interval: 1m
    input_series:
      - {series: 'up{job="culex", instance="a"}', values: 1 0 1 1 0x70}
      - {series: 'up{job="other", instance="b"}', values: 0x70}
      - {series: 'culex_healthy', values: 1 0 1 1 0x70}
      - {series: 'culex_store_state{state="scarce"}', values: 0x3 1x70}
      - {series: 'culex_store_state{state="ok"}', values: 1x3 0x70}
      - {series: 'culex_budget_used_bytes{budget="queue_budget"}', values: 10x3 80x70}
      - {series: 'culex_budget_limit_bytes{budget="queue_budget"}', values: 100x70}
      - {series: 'culex_restart_needed', values: 0x3 1x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2m, exp_samples: []}
    alert_rule_test:
      - alertname: CulexDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: culex, instance: a}
            exp_annotations: {summary: "The broker at a does not answer."}
      - alertname: CulexUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The store is full, failing or hanging, or a listener is not open. `culex ctl health` gives the cause."
      - alertname: CulexDiskScarce
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, state: scarce}
            exp_annotations: {summary: "The store's disk is nearly full."}
      - alertname: CulexBudgetNearlyUsed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, budget: queue_budget}
            exp_annotations: {summary: "queue_budget is 80% used."}
      - alertname: CulexRestartNeeded
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A reload has left a change for a restart. `culex ctl status` names it."

  - name: the disk
    interval: 1m
    input_series:
      - {series: 'culex_deliveries_dropped_total{instance="a", reason="damaged"}', values: 0x3 7x30}
      - {series: 'culex_store_damaged_stretches_total{instance="a"}', values: 0x33}
      - {series: 'culex_deliveries_dropped_total{instance="b", reason="damaged"}', values: 0x33}
      - {series: 'culex_store_damaged_stretches_total{instance="b"}', values: 0x3 1x30}
      - {series: 'culex_store_size_bytes', values: 10x3 80x30}
      - {series: 'culex_store_spare_bytes', values: 90x3 20x30}
    promql_expr_test:
      - {expr: 'ALERTS', eval_time: 2m, exp_samples: []}
    alert_rule_test:
      - alertname: CulexStoreDamaged
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: &damaged
              summary: "The store was damaged, and messages may be lost. `culex ctl status` says how many."
          - exp_labels: {severity: critical, instance: b}
            exp_annotations: *damaged
      - alertname: CulexDiskFilling
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The store has taken 80% of its room on the disk."}

  - name: a backlog that fills and is suspended
    interval: 1m
    input_series:
      - {series: 'culex_backlog_suspended{kind="session", name="phone"}', values: 0x39 1x10}
      - {series: 'culex_backlog_full_in_seconds{kind="session", name="phone"}', values: 9000x19 600x19 0x10}
      - {series: 'culex_oldest_queued_message_age_seconds', values: 60x39 691200x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 10m, exp_samples: []}
    alert_rule_test:
      - alertname: CulexBacklogLarge
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, kind: session, name: phone}
            exp_annotations: {summary: "The backlog of session phone is past half of its share."}
      - {alertname: CulexBacklogNearlyFull, eval_time: 18m, exp_alerts: []}
      - alertname: CulexBacklogNearlyFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, kind: session, name: phone}
            exp_annotations: {summary: "The backlog of session phone is full in 10m 0s."}
      - {alertname: CulexBacklogNearlyFull, eval_time: 45m, exp_alerts: []}
      - alertname: CulexBacklogSuspended
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, kind: session, name: phone}
            exp_annotations: {summary: "The session phone is suspended, and misses new messages."}
      - alertname: CulexMessageWaitingLong
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A message has waited for 8d 0h 0m 0s."}

  - name: delivery
    interval: 1m
    input_series:
      - {series: 'culex_held_publishers', values: 0 3 3 0x10 2x30}
      - {series: 'culex_deliveries_dropped_total{reason="overflow"}', values: 0x14 5x30}
      - {series: 'culex_deliveries_dropped_total{reason="expired"}', values: 0+9x44}
      - {series: 'culex_bridge_connected{bridge="lazy"}', values: 0x44}
      - {series: 'culex_bridge_queued_messages{bridge="lazy"}', values: 0x44}
      - {series: 'culex_bridge_connected{bridge="up"}', values: 1x9 0x34}
      - {series: 'culex_bridge_queued_messages{bridge="up"}', values: 1+1x44}
      - {series: 'culex_bridge_refused_messages{bridge="cloud"}', values: 0x9 4x34}
      - {series: 'culex_webhook_up{webhook="orders"}', values: 1 0 0 1x6 0x34}
      - {series: 'culex_webhook_rejected_messages{webhook="orders"}', values: 0x9 2x34}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 12m, exp_samples: []}
    alert_rule_test:
      - alertname: CulexPublishersHeld
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "2 publishers are waiting for room."}
      - alertname: CulexMessagesDropped
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, reason: overflow}
            exp_annotations: {summary: "Deliveries are being given up, for the reason overflow."}
      - {alertname: CulexMessagesDropped, eval_time: 40m, exp_alerts: []}
      - alertname: CulexBridgeDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, bridge: up}
            exp_annotations: {summary: "Bridge up has messages waiting, and no connection."}
      - alertname: CulexBridgeRefused
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, bridge: cloud}
            exp_annotations: {summary: "The other broker refuses 4 messages of bridge cloud."}
      - alertname: CulexWebhookFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, webhook: orders}
            exp_annotations: {summary: "Webhook orders cannot deliver its messages."}
      - alertname: CulexWebhookRejected
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, webhook: orders}
            exp_annotations: {summary: "Webhook orders has set 2 messages aside."}

  - name: TLS
    interval: 1m
    input_series:
      - series: 'culex_certificate_expiry_seconds{used_by="bridge up", kind="ca", subject="CN=a"}'
        values: 2000000 86400 -1 2000000x40
      - series: 'culex_certificate_expiry_seconds{used_by="admin x", kind="crl", subject="CN=b"}'
        values: 500000 3600 500000x40
      - {series: 'culex_tls_handshake_failures_total{listener="admin"}', values: 0+1x40}
      - {series: 'culex_tls_handshake_failures_total{listener="mqtt"}', values: 0+60x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 0m, exp_samples: []}
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
    alert_rule_test:
      - alertname: CulexCertificateExpiring
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, used_by: bridge up, kind: ca, subject: CN=a}
            exp_annotations: {summary: "CN=a (bridge up) expires in 1d 0h 0m 0s."}
      - alertname: CulexRevocationListExpiring
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, used_by: admin x, kind: crl, subject: CN=b}
            exp_annotations: {summary: "The list from CN=b (admin x) expires in 1h 0m 0s."}
      - alertname: CulexCertificateExpired
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, used_by: bridge up, kind: ca, subject: CN=a}
            exp_annotations: {summary: "The ca of CN=a (bridge up) has expired."}
      - alertname: CulexTlsHandshakesFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, listener: mqtt}
            exp_annotations: {summary: "TLS handshakes keep failing on an mqtt listener."}
