# For a Prometheus that scrapes /metrics as the job `seasoned`. Every target gives the same
# figures, so each rule takes their `max`. k8s/alerts.test.yaml tests them.
groups:
  - name: seasoned
    rules:
      - alert: SeasonedDown
        expr: max by (namespace) (up{job="seasoned"}) == 0 or absent(up{job="seasoned"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The service does not answer Prometheus.

      - alert: SeasonedApiPodDown
        expr: min by (namespace) (up{job="seasoned"}) == 0 and max by (namespace) (up{job="seasoned"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One of the API's pods does not answer, while another does.

      - alert: SeasonedPartDown
        expr: max by (namespace, part) (seasoned_up{job="seasoned", part!~"bucket|admission|review|training|judging"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The service cannot use its {{ $labels.part }}."

      - alert: SeasonedLearningDegraded
        expr: max by (namespace, part) (seasoned_up{job="seasoned", part=~"admission|review|training|judging"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.part }} loop is failing or behind. /v1/stats gives the cause."

      - alert: SeasonedNoWorkers
        expr: |
          max by (namespace) (seasoned_workers{job="seasoned"}) == 0
          and max by (namespace) (seasoned_queue_depth{job="seasoned"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Tasks are queued and no worker runs. Look for pending pods.

      # An old queue alone is only a long stream.
      - alert: SeasonedQueueStalled
        expr: |
          max by (namespace, memory_namespace) (seasoned_queue_age_seconds{job="seasoned"}) > 1800
          unless max by (namespace, memory_namespace) (
            changes(seasoned_tasks{job="seasoned", status!~"queued|running"}[30m])
          ) > 0
          unless max by (namespace, memory_namespace) (
            rate(seasoned_model_calls_total{job="seasoned", role="executor"}[30m])
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No task of {{ $labels.memory_namespace }} has finished for 30 minutes."

      - alert: SeasonedQueueNearlyFull
        expr: |
          max by (namespace, memory_namespace) (seasoned_queue_depth{job="seasoned"})
          / on (namespace) group_left () max by (namespace) (seasoned_queue_limit{job="seasoned"})
          > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.memory_namespace }} is nearly full, and will answer 429."

      - alert: SeasonedTaskErrors
        expr: |
          delta((
            max by (namespace, memory_namespace) (seasoned_tasks{job="seasoned", status="error"})
          )[15m:1m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "Tasks of {{ $labels.memory_namespace }} are ending in error."

      - alert: SeasonedConsolidatorBehind
        expr: |
          max by (namespace, memory_namespace, loop) (
            seasoned_consolidator_lag_events{job="seasoned"}
          ) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.loop }} loop of {{ $labels.memory_namespace }} is over 1,000 events behind."

      # The last hour against the day before it, given 100 tasks in the hour.
      - alert: SeasonedRewardDropped
        expr: |
          max by (namespace, memory_namespace) (
            increase(seasoned_reward_sum{job="seasoned"}[1h])
            / (increase(seasoned_reward_count{job="seasoned"}[1h]) >= 100)
          )
          < 0.7 * sum by (namespace, memory_namespace) (
            increase(seasoned_reward_sum{job="seasoned"}[1d] offset 1h)
          ) / sum by (namespace, memory_namespace) (
            increase(seasoned_reward_count{job="seasoned"}[1d] offset 1h)
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The mean reward of {{ $labels.memory_namespace }} is under 70% of the previous day's."

      # The bound holds however often it is read, so this needs no minimum of tasks.
      # It leaves out the judged lift, whose sign is wrong more easily than the rated lift's.
      - alert: SeasonedMemoryHurts
        expr: |
          min by (namespace, memory_namespace) (
            seasoned_lift{job="seasoned", span!="judged", value="high"}
          ) < 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Tasks of {{ $labels.memory_namespace }} do worse with memory than without."

      - alert: SeasonedRatingsUneven
        expr: max by (namespace, memory_namespace) (seasoned_ratings_uneven{job="seasoned"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The rated tasks of {{ $labels.memory_namespace }} are not a random sample, so its lift may be biased."

      - alert: SeasonedCascadeBackedOff
        expr: max by (namespace, memory_namespace) (seasoned_cascade_backed_off{job="seasoned"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The cascade of {{ $labels.memory_namespace }} has backed off. /v1/stats says why."

      - alert: SeasonedUnreadableReplies
        expr: |
          max by (namespace, memory_namespace, role) (
            increase(seasoned_unreadable_replies_total{job="seasoned"}[30m])
            / (increase(seasoned_model_calls_total{job="seasoned"}[30m]) >= 20)
          ) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the {{ $labels.role }}'s replies in {{ $labels.memory_namespace }} cannot be read."

      - alert: SeasonedTrainingFailed
        expr: max by (namespace, memory_namespace, learner) (seasoned_learner_failed{job="seasoned"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "The latest fit of {{ $labels.learner }} in {{ $labels.memory_namespace }} failed."

      - alert: SeasonedBucketDown
        expr: max by (namespace) (seasoned_up{job="seasoned", part="bucket"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The bucket does not answer, so learners' versions cannot be stored or loaded.

      - alert: SeasonedJudgeSkipping
        expr: |
          max by (namespace, memory_namespace) (
            increase(seasoned_judge_skipped_turns_total{job="seasoned"}[1h]) >= 20
          ) > max by (namespace, memory_namespace) (
            increase(seasoned_model_calls_total{job="seasoned", role="judge"}[1h])
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The judge skips most of the sampled turns of {{ $labels.memory_namespace }}."

      - alert: SeasonedJudgeDisagrees
        expr: max by (namespace, memory_namespace) (seasoned_judge_agreement{job="seasoned", measure="kappa"}) <= 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The judge of {{ $labels.memory_namespace }} agrees with people no more than chance would."

      - alert: SeasonedStudentUnused
        expr: |
          max by (namespace, memory_namespace) (
            increase(seasoned_model_calls_total{job="seasoned", role="student"}[2h]) >= 1000
          ) unless max by (namespace, memory_namespace) (
            increase(seasoned_cascade_answers_total{job="seasoned", tier="student"}[2h])
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The student of {{ $labels.memory_namespace }} is called, but none of its answers is served."
