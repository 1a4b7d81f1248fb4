# Every agent, sized for two cores. docs/results.md has the command.
env: code
memory: none
feedback: outcome
attempts: 2
max_reply_tokens: 160
compare:
  arms:
    reflexion: {agent: reflexion, agent_options: {reflection_tokens: 64}}
    dot: {agent: dot, agent_options: {reflection_tokens: 64, written: 2}}
    dot-bank: {agent: dot-bank, agent_options: {reflection_tokens: 64, written: 2}}
    paramagent: {agent: paramagent, agent_options: {reflection_tokens: 64}}
    paramagent-plus: {agent: paramagent-plus, agent_options: {reflection_tokens: 64}}
training:
  every: 12
  hint_tokens: 48
  epochs: 2
  learning_rate: 0.001
  diversity_tasks: 1
