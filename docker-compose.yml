# docker compose up                             the service, on 127.0.0.1:8000
# docker compose --profile replicas up proxy    in its place, replicas behind a proxy, on PostgreSQL
# docker compose run --rm training --help       the training commands
#
# Settings go in a file named .env, beside this one: start from docker/example.env.
# docs/deployment.md has the rest.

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

# Each listener and destination is off until its variable is set.
x-connections: &connections
  CXR_TRIAGE_API_KEYS: ${CXR_TRIAGE_API_KEYS:-}
  CXR_TRIAGE_DICOM_PORT: ${CXR_TRIAGE_DICOM_PORT:-}
  CXR_TRIAGE_DICOM_SENDERS: ${CXR_TRIAGE_DICOM_SENDERS:-}
  CXR_TRIAGE_HL7_PORT: ${CXR_TRIAGE_HL7_PORT:-}
  CXR_TRIAGE_HL7_SENDERS: ${CXR_TRIAGE_HL7_SENDERS:-}
  CXR_TRIAGE_PACS_URL: ${CXR_TRIAGE_PACS_URL:-}
  CXR_TRIAGE_HL7_URL: ${CXR_TRIAGE_HL7_URL:-}
  CXR_TRIAGE_FHIR_URL: ${CXR_TRIAGE_FHIR_URL:-}
  CXR_TRIAGE_WEBHOOK_URL: ${CXR_TRIAGE_WEBHOOK_URL:-}

# Everything stays on loopback until an address is given. While a listener is off, Docker picks a spare port
# for it, so that it does not take the usual one from another program.
x-published: &published
  - "${TRIAGE_ADDRESS:-127.0.0.1:8000}:8000"
  - "${TRIAGE_LISTENER_ADDRESS:-127.0.0.1}:${CXR_TRIAGE_DICOM_PORT:-}:${CXR_TRIAGE_DICOM_PORT:-11112}"
  - "${TRIAGE_LISTENER_ADDRESS:-127.0.0.1}:${CXR_TRIAGE_HL7_PORT:-}:${CXR_TRIAGE_HL7_PORT:-2575}"

services:
  triage:
    <<: *service
    environment: *connections
    ports: *published

  proxy:
    <<: *confined
    profiles: [replicas]
    build:
      context: .
      dockerfile: docker/proxy.Dockerfile
    environment:
      CXR_TRIAGE_TLS_CERT: ${CXR_TRIAGE_TLS_CERT:-}
      CXR_TRIAGE_DICOM_PORT: ${CXR_TRIAGE_DICOM_PORT:-}
      CXR_TRIAGE_HL7_PORT: ${CXR_TRIAGE_HL7_PORT:-}
    volumes:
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
      <<: *connections
      # The proxy names each C-STORE and HL7 sender, so the lists of senders hold behind it too.
      CXR_TRIAGE_LISTENER_PROXIES: proxy
      CXR_TRIAGE_DATABASE_URL: postgresql://triage@database/triage
      PGPASSWORD: ${TRIAGE_DATABASE_PASSWORD:-}
      # HTTPS ends at the proxy.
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
  training:
