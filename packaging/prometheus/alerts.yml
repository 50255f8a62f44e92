# Alert rules for culex. `promtool test rules alerts.test.yml` tests them.
#
# "critical" means that messages are being lost or held up, or that clients cannot connect.
# "warning" means that this will come if nobody acts.

groups:
  - name: culex-cluster
    rules:
      - alert: CulexNodeNotReady
        expr: culex_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "This broker cannot serve clients. /readyz gives the cause."

      # A node stays ready for as long as it can serve any shard.
      - alert: CulexShardsUnserved
        expr: culex_cluster_unserved_shards > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The clients of {{ $value }} shards cannot connect here. `culex ctl status` gives the cause."

      - alert: CulexClusterDegraded
        expr: culex_cluster_warnings > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cluster may not outlive another fault. `culex cluster status` says why."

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
          summary: "The store is full, failing or hanging, or a listener is not open. `culex ctl health` gives the cause."

      - alert: CulexDiskScarce
        expr: culex_store_state{state="scarce"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The store's disk is nearly full."

      # Damage is mostly found at the start, so there is no increase to look for.
      - alert: CulexStoreDamaged
        expr: sum without (reason) (culex_deliveries_dropped_total{reason="damaged"}) + culex_store_damaged_stretches_total > 0
        labels: {severity: critical}
        annotations:
          summary: "The store was damaged, and messages may be lost. `culex ctl status` says how many."

      # A node's shards share its disk, so each reports the same room to spare.
      - alert: CulexDiskFilling
        expr: >-
          sum without (shard) (culex_store_size_bytes)
          / (sum without (shard) (culex_store_size_bytes) + min without (shard) (culex_store_spare_bytes)) > 0.75
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The store has taken {{ $value | humanizePercentage }} of its room on the disk."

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
      - alert: CulexBacklogSuspended
        expr: culex_backlog_suspended == 1
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} is suspended, and misses new messages."

      # Only a backlog that is large or suspended has this series.
      - alert: CulexBacklogLarge
        expr: culex_backlog_suspended == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of {{ $labels.kind }} {{ $labels.name }} is past half of its share."

      - alert: CulexBacklogNearlyFull
        expr: culex_backlog_full_in_seconds < 3600 and culex_backlog_suspended == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The backlog of {{ $labels.kind }} {{ $labels.name }} is full in {{ $value | humanizeDuration }}."

      # This is half of the default for abandon_after.
      - alert: CulexMessageWaitingLong
        expr: culex_oldest_queued_message_age_seconds > 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "A message has waited for {{ $value | humanizeDuration }}."

      - alert: CulexPublishersHeld
        expr: culex_held_publishers > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} publishers are waiting for room."

      # The other reasons have an alert of their own, or follow from a client's wishes or the ACL.
      # A suspension is here too, since a short one may fall between two scrapes.
      - alert: CulexMessagesDropped
        expr: increase(culex_deliveries_dropped_total{reason=~"overflow|suspended|too_large|undeliverable|will"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Deliveries are being given up, for the reason {{ $labels.reason }}."

      - alert: CulexBridgeDown
        expr: culex_bridge_connected == 0 and culex_bridge_queued_messages > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Bridge {{ $labels.bridge }} has messages waiting, and no connection."

      - alert: CulexBridgeRefused
        expr: culex_bridge_refused_messages > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The other broker refuses {{ $value }} messages of bridge {{ $labels.bridge }}."

      - alert: CulexWebhookFailing
        expr: culex_webhook_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Webhook {{ $labels.webhook }} cannot deliver its messages."

      - alert: CulexWebhookRejected
        expr: culex_webhook_rejected_messages > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Webhook {{ $labels.webhook }} has set {{ $value }} messages aside."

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
