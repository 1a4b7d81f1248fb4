# promtool test rules k8s/alerts.test.yaml. Each alert fires once, beside a near miss that must not.
rule_files: [chart/files/alerts.yaml]

tests:
  - name: no target at all
    interval: 1m
    alert_rule_test:
      - eval_time: 6m
        alertname: SeasonedDown
        exp_alerts:
          - exp_labels: {severity: critical, job: seasoned}
            exp_annotations: {summary: The service does not answer Prometheus.}

  - name: health
    interval: 1m
    input_series:
      - {series: 'up{job="seasoned", namespace="down"}', values: 0x20}
      - {series: 'up{job="seasoned", namespace="upgrading", pod="old"}', values: 1x20}
      - {series: 'up{job="seasoned", namespace="upgrading", pod="new"}', values: 0x20}
      - {series: 'seasoned_up{job="seasoned", part="store"}', values: 0x20}
      - {series: 'seasoned_up{job="seasoned", part="ledger"}', values: 1x13 0 1x6}
      - {series: 'seasoned_up{job="seasoned", part="review"}', values: 0x20}
      - {series: 'seasoned_up{job="seasoned", namespace="a", part="bucket"}', values: 0x20}
      - {series: 'seasoned_up{job="seasoned", namespace="b", part="bucket"}', values: 1x11 0x8}
      - {series: 'seasoned_workers{job="seasoned", namespace="busy"}', values: 0x20}
      - {series: 'seasoned_queue_depth{job="seasoned", namespace="busy"}', values: 3x20}
      - {series: 'seasoned_workers{job="seasoned", namespace="idle"}', values: 0x20}
      - {series: 'seasoned_queue_depth{job="seasoned", namespace="idle"}', values: 0x20}
    alert_rule_test:
      - eval_time: 14m
        alertname: SeasonedDown
        exp_alerts:
          - exp_labels: {severity: critical, namespace: down}
            exp_annotations: {summary: The service does not answer Prometheus.}
      - eval_time: 16m
        alertname: SeasonedApiPodDown
        exp_alerts:
          - exp_labels: {severity: warning, namespace: upgrading}
            exp_annotations: {summary: "One of the API's pods does not answer, while another does."}
      - eval_time: 14m
        alertname: SeasonedPartDown
        exp_alerts:
          - exp_labels: {severity: critical, part: store}
            exp_annotations: {summary: The service cannot use its store.}
      - eval_time: 14m
        alertname: SeasonedLearningDegraded
        exp_alerts:
          - exp_labels: {severity: warning, part: review}
            exp_annotations: {summary: The review loop is failing or behind. /v1/stats gives the cause.}
      - eval_time: 14m
        alertname: SeasonedBucketDown
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations: {summary: "The bucket does not answer, so learners' versions cannot be stored or loaded."}
      - eval_time: 14m
        alertname: SeasonedNoWorkers
        exp_alerts:
          - exp_labels: {severity: critical, namespace: busy}
            exp_annotations: {summary: Tasks are queued and no worker runs. Look for pending pods.}

  - name: queues
    interval: 1m
    input_series:
      - {series: 'seasoned_queue_age_seconds{job="seasoned", memory_namespace="a"}', values: 0+60x40}
      - {series: 'seasoned_tasks{job="seasoned", memory_namespace="a", status="queued"}', values: 0+9x40}
      - {series: 'seasoned_queue_age_seconds{job="seasoned", memory_namespace="b"}', values: 0+60x40}
      - {series: 'seasoned_tasks{job="seasoned", memory_namespace="b", status="failed"}', values: 0+1x40}
      - {series: 'seasoned_queue_age_seconds{job="seasoned", memory_namespace="c"}', values: 0+60x40}
      - {series: 'seasoned_model_calls_total{job="seasoned", memory_namespace="c", role="executor"}', values: 0+1x40}
      - {series: 'seasoned_queue_limit{job="seasoned"}', values: 100x40}
      - {series: 'seasoned_queue_depth{job="seasoned", memory_namespace="a"}', values: 95x40}
      - {series: 'seasoned_queue_depth{job="seasoned", memory_namespace="b", pod="old"}', values: 60x40}
      - {series: 'seasoned_queue_depth{job="seasoned", memory_namespace="b", pod="new"}', values: 60x40}
      - {series: 'seasoned_tasks{job="seasoned", memory_namespace="d", status="error"}', values: 0+1x40}
      - {series: 'seasoned_tasks{job="seasoned", memory_namespace="retried", status="error"}', values: 90x35 40x5}
    alert_rule_test:
      - eval_time: 40m
        alertname: SeasonedQueueStalled
        exp_alerts:
          - exp_labels: {severity: critical, memory_namespace: a}
            exp_annotations: {summary: No task of a has finished for 30 minutes.}
      - eval_time: 40m
        alertname: SeasonedQueueNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, memory_namespace: a}
            exp_annotations: {summary: "The queue of a is nearly full, and will answer 429."}
      - eval_time: 40m
        alertname: SeasonedTaskErrors
        exp_alerts:
          - exp_labels: {severity: warning, memory_namespace: d}
            exp_annotations: {summary: Tasks of d are ending in error.}

  - name: learning
    interval: 1m
    input_series:
      - {series: 'seasoned_consolidator_lag_events{job="seasoned", memory_namespace="a", loop="review"}', values: 5000x200}
      - {series: 'seasoned_consolidator_lag_events{job="seasoned", memory_namespace="a", loop="admission"}', values: 0x195 5000x5}
      - {series: 'seasoned_reward_count{job="seasoned", memory_namespace="a"}', values: 0+10x200}
      - {series: 'seasoned_reward_sum{job="seasoned", memory_namespace="a"}', values: 0+8x120 962+2x79}
      - {series: 'seasoned_reward_count{job="seasoned", memory_namespace="always-low"}', values: 0+10x200}
      - {series: 'seasoned_reward_sum{job="seasoned", memory_namespace="always-low"}', values: 0+2x200}
      - {series: 'seasoned_reward_count{job="seasoned", memory_namespace="few"}', values: 0+1x200}
      - {series: 'seasoned_reward_sum{job="seasoned", memory_namespace="few"}', values: 0+1x120 120x79}
      - {series: 'seasoned_model_calls_total{job="seasoned", memory_namespace="a", role="summarizer"}', values: 0+2x200}
      - {series: 'seasoned_unreadable_replies_total{job="seasoned", memory_namespace="a", role="summarizer"}', values: 0+1x200}
      - {series: 'seasoned_model_calls_total{job="seasoned", memory_namespace="a", role="executor"}', values: 0+10x200}
      - {series: 'seasoned_unreadable_replies_total{job="seasoned", memory_namespace="a", role="executor"}', values: 0+1x200}
      - {series: 'seasoned_lift{job="seasoned", memory_namespace="a", span="all", value="high"}', values: 0.3x200}
      - {series: 'seasoned_lift{job="seasoned", memory_namespace="a", span="previous_epoch", value="high"}', values: NaN+0x200}
      - {series: 'seasoned_lift{job="seasoned", memory_namespace="a", span="current_epoch", value="high"}', values: -0.1x200}
      - {series: 'seasoned_lift{job="seasoned", memory_namespace="unsure", span="all", value="high"}', values: 0.1x200}
      - {series: 'seasoned_lift{job="seasoned", memory_namespace="unsure", span="all", value="estimate"}', values: -0.2x200}
      - {series: 'seasoned_lift{job="seasoned", memory_namespace="new", span="all", value="high"}', values: NaN+0x200}
      - {series: 'seasoned_lift{job="seasoned", memory_namespace="sparse", span="all", value="high"}', values: 1x200}
      - {series: 'seasoned_lift{job="seasoned", memory_namespace="sparse", span="rated", value="high"}', values: -0.1x200}
      - {series: 'seasoned_lift{job="seasoned", memory_namespace="unsure", span="judged", value="high"}', values: -0.1x200}
      - {series: 'seasoned_ratings_uneven{job="seasoned", memory_namespace="a"}', values: 0x200}
      - {series: 'seasoned_ratings_uneven{job="seasoned", memory_namespace="sparse"}', values: 1x200}
      - {series: 'seasoned_learner_failed{job="seasoned", memory_namespace="a", learner="adapter"}', values: 0x190 1x10}
      - {series: 'seasoned_learner_failed{job="seasoned", memory_namespace="b", learner="adapter"}', values: 1x190 0x10}
      - {series: 'seasoned_cascade_backed_off{job="seasoned", memory_namespace="a", mode="live"}', values: 0x190 1x10}
      - {series: 'seasoned_cascade_backed_off{job="seasoned", memory_namespace="b", mode="live"}', values: 1x190 0x10}
    alert_rule_test:
      - eval_time: 200m
        alertname: SeasonedConsolidatorBehind
        exp_alerts:
          - exp_labels: {severity: warning, memory_namespace: a, loop: review}
            exp_annotations: {summary: "The review loop of a is over 1,000 events behind."}
      - eval_time: 200m
        alertname: SeasonedRewardDropped
        exp_alerts:
          - exp_labels: {severity: warning, memory_namespace: a}
            exp_annotations: {summary: The mean reward of a is under 70% of the previous day's.}
      - eval_time: 200m
        alertname: SeasonedUnreadableReplies
        exp_alerts:
          - exp_labels: {severity: warning, memory_namespace: a, role: summarizer}
            exp_annotations: {summary: Over a quarter of the summarizer's replies in a cannot be read.}
      - eval_time: 200m
        alertname: SeasonedCascadeBackedOff
        exp_alerts:
          - exp_labels: {severity: warning, memory_namespace: a}
            exp_annotations: {summary: The cascade of a has backed off. /v1/stats says why.}
      - eval_time: 200m
        alertname: SeasonedTrainingFailed
        exp_alerts:
          - exp_labels: {severity: warning, memory_namespace: a, learner: adapter}
            exp_annotations: {summary: The latest fit of adapter in a failed.}
      - eval_time: 200m
        alertname: SeasonedMemoryHurts
        exp_alerts:
          - exp_labels: {severity: warning, memory_namespace: a}
            exp_annotations: {summary: Tasks of a do worse with memory than without.}
          - exp_labels: {severity: warning, memory_namespace: sparse}
            exp_annotations: {summary: Tasks of sparse do worse with memory than without.}
      - eval_time: 200m
        alertname: SeasonedRatingsUneven
        exp_alerts:
          - exp_labels: {severity: warning, memory_namespace: sparse}
            exp_annotations: {summary: "The rated tasks of sparse are not a random sample, so its lift may be biased."}

  - name: the judge and the student
    interval: 1m
    input_series:
      - {series: 'seasoned_judge_skipped_turns_total{job="seasoned", memory_namespace="a"}', values: 0+3x90}
      - {series: 'seasoned_model_calls_total{job="seasoned", memory_namespace="a", role="judge"}', values: 0+2x90}
      - {series: 'seasoned_judge_skipped_turns_total{job="seasoned", memory_namespace="b"}', values: 0+3x90}
      - {series: 'seasoned_model_calls_total{job="seasoned", memory_namespace="b", role="judge"}', values: 0+4x90}
      - {series: 'seasoned_judge_agreement{job="seasoned", memory_namespace="a", measure="kappa"}', values: -0.1x90}
      - {series: 'seasoned_judge_agreement{job="seasoned", memory_namespace="b", measure="kappa"}', values: 0.1x90}
      - {series: 'seasoned_judge_agreement{job="seasoned", memory_namespace="new", measure="kappa"}', values: NaN+0x90}
      - {series: 'seasoned_model_calls_total{job="seasoned", memory_namespace="a", role="student"}', values: 0+20x90}
      - {series: 'seasoned_cascade_answers_total{job="seasoned", memory_namespace="a", tier="head"}', values: 0+1x90}
      - {series: 'seasoned_model_calls_total{job="seasoned", memory_namespace="b", role="student"}', values: 0+20x90}
      - {series: 'seasoned_cascade_answers_total{job="seasoned", memory_namespace="b", tier="student"}', values: 0+1x90}
    alert_rule_test:
      - eval_time: 90m
        alertname: SeasonedJudgeSkipping
        exp_alerts:
          - exp_labels: {severity: warning, memory_namespace: a}
            exp_annotations: {summary: The judge skips most of the sampled turns of a.}
      - eval_time: 90m
        alertname: SeasonedJudgeDisagrees
        exp_alerts:
          - exp_labels: {severity: warning, memory_namespace: a}
            exp_annotations: {summary: The judge of a agrees with people no more than chance would.}
      - eval_time: 90m
        alertname: SeasonedStudentUnused
        exp_alerts:
          - exp_labels: {severity: warning, memory_namespace: a}
            exp_annotations: {summary: "The student of a is called, but none of its answers is served."}
