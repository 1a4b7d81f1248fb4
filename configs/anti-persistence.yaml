# Anti-Persistence on ScienceWorld: 10 rounds of 50 episodes, with a frozen evaluation after each.
# The paper's summary names neither its task split nor its step limit, so those are ours. The model
# has 80B parameters and layers that the local engine lacks: serve it with vLLM.
#
#   python -m seasoned.environments.scienceworld train --variations 30 > train.jsonl
#   python -m seasoned.environments.scienceworld test --variations 2 > test.jsonl
#   seasoned compare train.jsonl --eval test.jsonl --config configs/anti-persistence.yaml
env: scienceworld
model: Qwen/Qwen3-Coder-Next
base_url: http://localhost:8000/v1
feedback: outcome
shuffle: true
limit: 500
max_steps: 100
compare:
  seeds: [42, 43, 44]
  rounds: 10
  arms:
    trajectory: {memory: cases, memory_options: {k: 5}}
    abstraction: {memory: abstraction}
    joint: {memory: joint}
    expel: {memory: expel}
    anti-persistence: {memory: anti-persistence}
    guidance kept: {memory: anti-persistence, memory_options: {keep_guidance: true}}
