# Memento-II is a theory paper and has no protocol, so this one is ours: SRDP in the paper's form
# (one case, drawn at every step) and in our default form, against plain retrieval.
#
#   python -m seasoned.environments.scienceworld train > train.jsonl
#   python -m seasoned.environments.scienceworld test > test.jsonl
#   seasoned compare train.jsonl --eval test.jsonl --config configs/memento-ii.yaml
env: scienceworld
model: Qwen/Qwen3-8B
feedback: outcome
shuffle: true
max_steps: 100
compare:
  seeds: [0, 1, 2]
  rounds: 5
  arms:
    cases: {memory: cases}
    srdp: {memory: srdp}
    srdp, one case a step: {memory: srdp, read: step, memory_options: {k: 1}}
