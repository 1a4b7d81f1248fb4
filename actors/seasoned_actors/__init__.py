"""Ray actors: thin shells that give the runtime's loops a process each."""
