node:
  name: hub
  # The service's name, because a container's address changes when it is made again.
  advertise: hub:7411
  relay: true
