# One machine. From this folder:
#   printf '%s=%s\n' REDIS_PASSWORD $(openssl rand -hex 24) TINYWATCH_TOKEN $(openssl rand -hex 24) > .env
#   mkdir -p media
#   docker compose up --detach
#   docker compose exec tinywatch tinywatch status
name: tinywatch

services:
  redis:
    image: redis:7.2.16-bookworm
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?put REDIS_PASSWORD in .env}
      - --appendonly
      - "yes"
      - --maxmemory-policy
      - noeviction
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    logging: {driver: local}
    restart: unless-stopped

  tinywatch:
    image: tinywatch:0.1.0-cpu
    build: {context: .., dockerfile: deploy/Dockerfile, target: cpu}
    command: [serve, --wait]
    environment:
      TINYWATCH_REDIS: redis://:${REDIS_PASSWORD}@redis:6379
      TINYWATCH_TOKEN: ${TINYWATCH_TOKEN:?put TINYWATCH_TOKEN in .env}  # or the log would hold it
      TINYWATCH_HOST: 0.0.0.0  # within the container
      TINYWATCH_MEDIA: /media
    ports: ["127.0.0.1:8470:8470"]
    volumes: ["./media:/media:ro", "home:/home/tinywatch"]  # for weights, evidence and gathered frames
    shm_size: 64gb  # only a cap: Ray wants room for 128 MB for each of the host's cores
    ulimits: {nofile: 65536}
    logging: {driver: local}  # unlike Docker's default, it has a bound
    init: true
    depends_on: [redis]
    healthcheck:
      test: [CMD, tinywatch, status, --summary]
      start_period: 60s
    stop_grace_period: 40s
    restart: unless-stopped

volumes:
  home:
  redis:
