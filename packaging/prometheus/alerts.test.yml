# Each alert stays quiet for a broker that is well, and fires for one that is not.

rule_files: [alerts.yml]

tests:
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
              summary: "The store is full, failing or hanging. `culex ctl health` gives the cause."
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
