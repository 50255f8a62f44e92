# Alert rules for culex. `promtool test rules alerts.test.yml` tests them.
#
# "critical" means that messages are being lost or held up, or that clients cannot connect.
# "warning" means that this will come if nobody acts.

groups:
  - name: culex-broker
    rules:
      - alert: CulexDown
        expr: up{job="culex"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The broker at {{ $labels.instance }} does not answer."

      - alert: CulexUnhealthy
        expr: culex_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The store is full, failing or hanging. `culex ctl health` gives the cause."

      - alert: CulexDiskScarce
        expr: culex_store_state{state="scarce"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The store's disk is nearly full."

      - alert: CulexBudgetNearlyUsed
        expr: culex_budget_used_bytes / culex_budget_limit_bytes > 0.75
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.budget }} is {{ $value | humanizePercentage }} used."

      - alert: CulexRestartNeeded
        expr: culex_restart_needed == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A reload has left a change for a restart. `culex ctl status` names it."

  - name: culex-delivery
    rules:
      - alert: CulexPublishersHeld
        expr: culex_held_publishers > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} publishers are waiting for room."

      # The reasons that are left out follow from a client's own wishes, or from the ACL.
      - alert: CulexMessagesDropped
        expr: increase(culex_deliveries_dropped_total{reason=~"overflow|too_large|undeliverable|will"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Deliveries are being given up, for the reason {{ $labels.reason }}."

      - alert: CulexBridgeDown
        expr: culex_bridge_connected == 0 and culex_bridge_queued_messages > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Bridge {{ $labels.bridge }} has messages waiting, and no connection."

  - name: culex-tls
    rules:
      - alert: CulexCertificateExpiring
        expr: culex_certificate_expiry_seconds{kind!="crl"} > 0 < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subject }} ({{ $labels.used_by }}) expires in {{ $value | humanizeDuration }}."

      - alert: CulexRevocationListExpiring
        expr: culex_certificate_expiry_seconds{kind="crl"} > 0 < 86400
        labels: {severity: warning}
        annotations:
          summary: "The list from {{ $labels.subject }} ({{ $labels.used_by }}) expires in {{ $value | humanizeDuration }}."

      - alert: CulexCertificateExpired
        expr: culex_certificate_expiry_seconds <= 0
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} of {{ $labels.subject }} ({{ $labels.used_by }}) has expired."

      # Scanners bring a few failures to any open port.
      - alert: CulexTlsHandshakesFailing
        expr: rate(culex_tls_handshake_failures_total[10m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "TLS handshakes keep failing on an {{ $labels.listener }} listener."
