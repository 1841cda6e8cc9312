groups:
  - name: tinywatch
    rules:
      - alert: TinywatchDown
        expr: up{job="tinywatch"} == 0 or tinywatch_redis_up == 0 or tinywatch_controller_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The service, its Redis or its controller is away. See /readyz"}

      - alert: TinywatchLacksDetectors
        expr: tinywatch_detectors_ready < tinywatch_detectors_wanted
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Fewer detectors run than are wanted. `tinywatch status` says why"}

      - alert: TinywatchStreamDown
        expr: >
          sum without (state) (tinywatch_stream_state{state=~"connecting|offline|failed"}
            or tinywatch_stream_state{state="waiting",source="url"})
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.stream }} gives no events"}

      - alert: TinywatchStreamDegraded
        expr: tinywatch_stream_state{state="degraded"}
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.stream }} is slow, blank, or unlike what it has learned"}

      - alert: TinywatchStreamFlaps
        expr: increase(tinywatch_stream_reconnects_total[30m]) > 10
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.stream }} keeps reconnecting"}

      - alert: TinywatchDropsFrames
        expr: >
          sum by (job, cause) (rate(tinywatch_stream_dropped_frames_total[5m]))
          > on (job) group_left
          0.05 * sum by (job) (rate(tinywatch_stream_published_frames_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over one frame in twenty is dropped, by {{ $labels.cause }}"}

      - alert: TinywatchLags
        expr: >
          histogram_quantile(0.99,
            sum by (node, le) (rate(tinywatch_stage_seconds_bucket{stage="total"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Events on {{ $labels.node }} come over a second after their frames"}

      - alert: TinywatchStudentDisagrees
        expr: tinywatch_stream_agreement_ratio < 0.6
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The model of {{ $labels.stream }} disagrees with its teacher"}

      - alert: TinywatchLosesEvidence
        expr: increase(tinywatch_stream_dropped_evidence_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Snapshots or clips of {{ $labels.stream }} are not kept"}

      - alert: TinywatchSinkFails
        expr: sum without (state) (tinywatch_sink_state{state=~"retrying|rejecting"})
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The sink {{ $labels.sink }} does not take its events"}

      # History is trimmed from 80% on, so only what cannot be trimmed gets this far.
      - alert: TinywatchRedisFull
        expr: tinywatch_redis_used_bytes / tinywatch_redis_limit_bytes > 0.95
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Redis is nearly full: remove finished files, or raise its budget"}
