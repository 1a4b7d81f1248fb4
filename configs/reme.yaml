# ReMe on BFCL: 50 tasks seed the pool with 8 rollouts each, then the other 150 are the stream, with
# 4 trials each for Avg@4 and Pass@4. Unlike in the paper, the arm with no memory retries too.
#
#   python -m seasoned.environments.bfcl train > train.jsonl
#   python -m seasoned.environments.bfcl test > test.jsonl
#   seasoned compare test.jsonl --config configs/reme.yaml
env: bfcl
model: Qwen/Qwen3-8B
feedback: outcome
attempts: 4
rollouts: 4
max_steps: 30
sampling_temperature: 0.9
memory_options: {seed_tasks: 50, read_while_seeding: false}
compare:
  seeds: [0, 1, 2]
  warmup:
    file: train.jsonl
    settings: {rollouts: 8, attempts: 1}
  arms:
    reme-fixed: {memory: reme-fixed}
    reme: {memory: reme}
    full addition: {memory: reme, memory_options: {addition: full, reflections: 0, deletion: false}}
    selective addition: {memory: reme, memory_options: {reflections: 0, deletion: false}}
    with reflection: {memory: reme, memory_options: {deletion: false}}
