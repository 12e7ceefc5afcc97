name: census
task: |
  Count the words in each of these lines.
  mail waits for the laptop to wake
  nothing is dropped in silence
  no server

agents:
  lead:
    role: lead
    prompt: Hand out one line at a time, and submit the total.
    command: [python3, lead.py]
    env:
      WORKERS: worker-1@beta worker-2@beta
