# The local stack, one container a service. docs/stack.md says how to use it and what has been tested.
#
# All containers share one network, so one address and one kubeconfig serve both inside and on the
# host. Paths, ports and listening addresses are variables, so that a test can run these commands natively.
name: berth

x-service: &service
  build: {context: ., dockerfile: deploy/Dockerfile, target: berth}
  network_mode: service:network
  restart: unless-stopped
  depends_on:
    kafka: {condition: service_healthy}
    cluster: {condition: service_healthy, restart: true}
  volumes:
    - stack:${STACK_DIR:-/stack}:ro
    - ./deploy/compose-config.yaml:${CONFIG_FILE:-/etc/berth/config.yaml}:ro
  environment: &environment
    BERTH_KAFKA: 127.0.0.1:${KAFKA_PORT:-9092}
    BERTH_CONFIG: ${CONFIG_FILE:-/etc/berth/config.yaml}
    KUBECONFIG: ${STACK_DIR:-/stack}/berth-stack/kubeconfig

services:
  # A container that restarts gets a new network and leaves the others in the old one. So, as in a pod, the
  # network belongs to a container that does nothing.
  network:
    image: registry.k8s.io/pause:3.10
    restart: unless-stopped
    ports:
      - 127.0.0.1:${KAFKA_PORT:-9092}:${KAFKA_PORT:-9092}
      - 127.0.0.1:${API_PORT:-6443}:${API_PORT:-6443}
      - 127.0.0.1:${CONSOLE_PORT:-8080}:${CONSOLE_PORT:-8080}

  kafka:
    image: apache/kafka:4.1.1
    network_mode: service:network
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: ${KAFKA_DATA:-/tmp/kafka-data}
      # An empty host is every interface of the container.
      KAFKA_LISTENERS: PLAINTEXT://${CONTAINER_ADDRESS:-}:${KAFKA_PORT:-9092},CONTROLLER://127.0.0.1:${CONTROLLER_PORT:-9093}
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:${CONTROLLER_PORT:-9093}
      KAFKA_INTER_BROKER_LISTENER_NAME: PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "127.0.0.1:${KAFKA_PORT:-9092}", --list]
      interval: 10s
      timeout: 30s
      retries: 12

  cluster:
    build: {context: ., dockerfile: deploy/Dockerfile, target: cluster}
    command:
      - stack
      - cluster
      - --dir=${STACK_DIR:-/stack}
      - --listen=${CONTAINER_ADDRESS:-0.0.0.0}
      - --port=${API_PORT:-6443}
    network_mode: service:network
    restart: unless-stopped
    volumes:
      - stack:${STACK_DIR:-/stack}
    healthcheck:
      test: [CMD, test, -f, "${STACK_DIR:-/stack}/berth-stack/ready"]
      interval: 2s
      retries: 120

  source:
    <<: *service
    command: [run, source]

  scheduler:
    <<: *service
    command: [run, scheduler]

  autoscaler:
    <<: *service
    command: [run, autoscaler]

  evictor:
    <<: *service
    command: [run, evictor]

  sink:
    <<: *service
    command: [run, sink]

  console:
    <<: *service
    command: [run, console]
    environment:
      <<: *environment
      BERTH_CONSOLE_LISTEN: ${CONTAINER_ADDRESS:-0.0.0.0}:${CONSOLE_PORT:-8080}
      BERTH_CONSOLE_TOKEN: ${CONSOLE_TOKEN:-berth-local-console}

volumes:
  stack: {}
