name: census

agents:
  worker:
    role: counter
    count: 2
    command: [wc, -w]
    input: body
    reply: stdout
