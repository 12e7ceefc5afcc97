node:
  name: beta
  advertise: beta:7411

agents:
  shout:
    command: [tr, a-z, A-Z]
    input: body
    reply: stdout
