# docker compose up                             the service, on 127.0.0.1:8000
# docker compose --profile gateway up           the same, with a gateway for senders that speak only C-STORE
# docker compose --profile replicas up proxy    in its place, replicas behind a proxy, on PostgreSQL
# docker compose run --rm training --help       the training commands
#
# Settings go in a file named .env, beside this one. docs/deployment.md has the rest.

name: cxr-triage

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-service: &service
  <<: *confined
  build: &build
    context: .
    dockerfile: docker/Dockerfile
  init: true
  env_file:
    - path: .env
      required: false
  volumes:
    - data:/data
    - ./docker/site:/site:ro
  stop_grace_period: 30s

x-published: &published
  - "${TRIAGE_ADDRESS:-127.0.0.1:8000}:8000"

services:
  triage:
    <<: *service
    environment:
      CXR_TRIAGE_API_KEYS: ${CXR_TRIAGE_API_KEYS:-}
    ports: *published

  gateway:
    <<: *confined
    profiles: [gateway]
    build: docker/gateway
    environment:
      GATEWAY_KEY: ${GATEWAY_KEY:-}
      GATEWAY_PACS_HOST: ${GATEWAY_PACS_HOST:-}
      GATEWAY_PACS_PORT: ${GATEWAY_PACS_PORT:-}
      GATEWAY_PACS_AET: ${GATEWAY_PACS_AET:-}
      GATEWAY_ANY_SENDER: ${GATEWAY_ANY_SENDER:-}
      GATEWAY_TRIAGE_URL: ${GATEWAY_TRIAGE_URL:-http://triage:8000/dicomweb}
      GATEWAY_CA_FILE: ${GATEWAY_CA_FILE:-}
    volumes:
      - gateway:/var/lib/gateway
      - ./docker/site:/site:ro
    ports:
      - "${GATEWAY_ADDRESS:-4242}:4242"

  proxy:
    <<: *confined
    profiles: [replicas]
    image: haproxy:3.2
    user: "10001"
    environment:
      CXR_TRIAGE_TLS_CERT: ${CXR_TRIAGE_TLS_CERT:-}
    volumes:
      - ./docker/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
      - ./docker/site:/site:ro
    ports: *published
    networks:
      default:
        aliases: [triage]
    stop_grace_period: 30s
    depends_on:
      replica:
        condition: service_healthy

  replica:
    <<: *service
    profiles: [replicas]
    deploy:
      replicas: ${TRIAGE_REPLICAS:-2}
    environment:
      CXR_TRIAGE_API_KEYS: ${CXR_TRIAGE_API_KEYS:-}
      CXR_TRIAGE_DATABASE_URL: postgresql://triage@database/triage
      PGPASSWORD: ${TRIAGE_DATABASE_PASSWORD:-}
      # TLS ends at the proxy.
      CXR_TRIAGE_TLS_CERT: ""
      CXR_TRIAGE_TLS_KEY: ""
      TRIAGE_SERVICE: replica
    networks: [default, database]
    depends_on:
      database:
        condition: service_healthy

  database:
    <<: *confined
    profiles: [replicas]
    image: postgres:17
    user: postgres
    environment:
      POSTGRES_USER: triage
      # PostgreSQL refuses its first start while this is empty.
      POSTGRES_PASSWORD: ${TRIAGE_DATABASE_PASSWORD:-}
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    volumes:
      - database:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, triage]
      interval: 5s
      start_period: 60s

  training:
    <<: *confined
    profiles: [training]
    build:
      <<: *build
      args:
        EXTRAS: "[training]"
    command: [--help]
    init: true
    restart: "no"
    healthcheck:
      disable: true
    shm_size: 2gb
    volumes:
      - training:/data

networks:
  database:
    internal: true

volumes:
  data:
  database:
  gateway:
  training:
