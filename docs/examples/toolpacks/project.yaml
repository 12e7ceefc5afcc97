name: checkout
toolpacks: [claims.py]
agents:
  editor:
    count: 2
    tools: [claims.*, messages.*]
  reviewer:
    tools: [claims.show, messages.*]
