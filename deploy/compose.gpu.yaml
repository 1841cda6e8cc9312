# docker compose -f compose.yaml -f compose.gpu.yaml up --detach
services:
  tinywatch:
    image: tinywatch:cuda
    build: {target: cuda}
    environment:
      TINYWATCH_DEVICE: cuda
    gpus: all
