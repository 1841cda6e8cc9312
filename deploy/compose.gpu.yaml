# docker compose -f compose.yaml -f compose.gpu.yaml up --detach
services:
  tinywatch:
    image: tinywatch:0.1.0-cuda
    build: {target: cuda}
    environment:
      TINYWATCH_DEVICE: cuda
    gpus: all
