# Three nodes. `docker compose up -d --build`, then `./pair.sh` once.
x-node: &node
  build:
    context: .
    args:
      BASE: ${MESHPOST_IMAGE:-meshpost:latest}
  init: true
  restart: unless-stopped
  networks: [mesh]

services:
  hub:
    <<: *node
    volumes: ["hub:/var/lib/meshpost", "./hub.yaml:/var/lib/meshpost/node.yaml:ro"]
  alpha:
    <<: *node
    volumes: ["alpha:/var/lib/meshpost", "./alpha.yaml:/var/lib/meshpost/node.yaml:ro"]
  beta:
    <<: *node
    volumes: ["beta:/var/lib/meshpost", "./beta.yaml:/var/lib/meshpost/node.yaml:ro"]

volumes:
  hub:
  alpha:
  beta:

networks:
  mesh:
    # No way in or out. Remove this if agents need the internet, or to publish the hub's port.
    internal: true
