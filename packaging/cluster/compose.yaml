# Three NATS servers and three brokers on one machine, for trying a cluster out:
#
#   openssl rand -hex 32 > secret
#   docker compose up --build
#
# MQTT is on 127.0.0.1:1881 to 1883, and lets anyone in.

name: culex

x-nats: &nats
  image: nats:2.10.27-alpine
  restart: unless-stopped
  configs: [{source: nats, target: /etc/nats/nats-server.conf}]

x-engine: &engine nats://nats-1,nats://nats-2,nats://nats-3

x-culex: &culex
  image: culex
  pull_policy: never
  restart: unless-stopped
  secrets: [cluster]
  depends_on: {create: {condition: service_completed_successfully}}

x-settings: &settings
  CULEX_ALLOW_ANONYMOUS: "true"
  CULEX_CLUSTER_ENGINE: *engine
  CULEX_CLUSTER_SECRET_FILE: /run/secrets/cluster

services:
  nats-1: {<<: *nats, environment: {SERVER_NAME: nats-1}, volumes: ["nats-1:/data"]}
  nats-2: {<<: *nats, environment: {SERVER_NAME: nats-2}, volumes: ["nats-2:/data"]}
  nats-3: {<<: *nats, environment: {SERVER_NAME: nats-3}, volumes: ["nats-3:/data"]}

  create:
    image: culex
    build: {context: ../.., dockerfile: packaging/Containerfile}
    command: [cluster, create, *engine, --shards, "6", --if-missing]
    depends_on: [nats-1, nats-2, nats-3]
    healthcheck: {disable: true}

  culex-1:
    <<: *culex
    environment: {<<: *settings, CULEX_CLUSTER_LISTENER: "culex-1:1884"}
    ports: ["127.0.0.1:1881:1883"]
  culex-2:
    <<: *culex
    environment: {<<: *settings, CULEX_CLUSTER_LISTENER: "culex-2:1884"}
    ports: ["127.0.0.1:1882:1883"]
  culex-3:
    <<: *culex
    environment: {<<: *settings, CULEX_CLUSTER_LISTENER: "culex-3:1884"}
    ports: ["127.0.0.1:1883:1883"]

configs:
  nats:
    content: |
      server_name: $$SERVER_NAME
      jetstream { store_dir: /data, sync_interval: always }
      cluster {
        name: culex
        port: 6222
        routes: ["nats://nats-1:6222", "nats://nats-2:6222", "nats://nats-3:6222"]
      }

secrets:
  cluster: {file: secret}

volumes: {nats-1: {}, nats-2: {}, nats-3: {}}
