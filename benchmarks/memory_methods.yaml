# Every memory method, sized for two cores. docs/results.md has the commands.
max_lag: 0
max_reply_tokens: 96
compare:
  arms:
    nearest: {memory: nearest}
    cases: {memory: cases}
    srdp: {memory: srdp}
    reme: {memory: reme, memory_options: {seed_tasks: 8, lessons_per_call: 1}}
    reme-fixed: {memory: reme-fixed, memory_options: {seed_tasks: 8, lessons_per_call: 1}}
    anti-persistence: {memory: anti-persistence}
    abstraction: {memory: abstraction}
    joint: {memory: joint}
    expel: {memory: expel}
