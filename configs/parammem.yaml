# ParamMem on HumanEval, with 5 attempts for every agent. The module is fitted to 500 examples about
# other programs, here MBPP's, with the paper's LoRA settings and 3 rounds.
#
#   seasoned compare HumanEval.jsonl.gz --config configs/parammem.yaml
env: code
model: meta-llama/Llama-3.1-8B-Instruct
memory: none
feedback: outcome
attempts: 5
training:
  every: 0
  source: teacher
  samples: 500
  rounds: 3
  rank: 128
  alpha: 32
  learning_rate: 0.00002
  epochs: 3
  hint_tokens: 512
compare:
  warmup:
    file: mbpp.jsonl
    limit: 800
    settings: {attempts: 2, training: {every: 800}}
  arms:
    reflexion: {agent: reflexion}
    dot: {agent: dot}
    dot-bank: {agent: dot-bank}
    paramagent: {agent: paramagent}
    paramagent-plus: {agent: paramagent-plus}
