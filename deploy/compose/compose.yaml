# See docs/deployment.md. Only loopback ports are published, and Triton's are not.
name: fourview

x-triton: &triton
  image: fourview-triton
  build: {context: ../.., dockerfile: deploy/Dockerfile.triton}
  restart: unless-stopped
  shm_size: 1g
  volumes:
    - ${MODELS:?set MODELS to the absolute path of the model repository}:/models:ro
    - plans:/cache
  networks:
    inference: {aliases: [triton]}

services:
  triton-cpu:
    <<: *triton
    profiles: [cpu]

  triton-gpu:
    <<: *triton
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  gateway:
    image: fourview-gateway
    build: {context: ../.., dockerfile: deploy/Dockerfile.gateway}
    restart: unless-stopped
    stop_grace_period: 40s
    environment:
      FOURVIEW_ENGINE: grpc://triton:8001
      FOURVIEW_DICOM_HOST: 0.0.0.0
      FOURVIEW_ALLOWED_CALLERS: ${ALLOWED_CALLERS:-ORTHANC@*}
      FOURVIEW_HTTP_HOST: 0.0.0.0
      FOURVIEW_HTTP_TOKEN: ${TOKEN:?set TOKEN to a secret of at least 16 letters and digits}
      FOURVIEW_DESTINATIONS: ${DESTINATIONS:-ORTHANC@orthanc:4242}
      FOURVIEW_ALLOW_DEMO_MODEL: ${ALLOW_DEMO_MODEL:-false}
      FOURVIEW_LOG_FORMAT: json
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:11112:11112"]
    volumes: ["state:/state"]
    networks: [default, inference]

  orthanc:
    image: orthancteam/orthanc
    restart: unless-stopped
    environment:
      ORTHANC__REGISTERED_USERS: '{"admin": "${TOKEN}"}'
      ORTHANC__DICOM_MODALITIES: '{"fourview": ["FOURVIEW", "gateway", 11112]}'
      ORTHANC__LUA_SCRIPTS: '["/route.lua"]'
    ports: ["127.0.0.1:8042:8042", "127.0.0.1:4242:4242"]
    volumes: ["orthanc:/var/lib/orthanc/db", "./route.lua:/route.lua:ro"]

  prometheus:
    image: prom/prometheus
    restart: unless-stopped
    secrets: [token]
    volumes:
      - prometheus:/prometheus
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
    networks: [default, inference]

  grafana:
    image: grafana/grafana
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${TOKEN}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/fourview.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/fourview.yml:ro
      - ../monitoring/dashboard.json:/dashboards/fourview.json:ro

secrets:
  token: {environment: TOKEN}

networks:
  inference: {internal: true}

volumes: {state: {}, plans: {}, orthanc: {}, prometheus: {}}
