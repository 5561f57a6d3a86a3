# Publishes Triton's ports on loopback, for its own clients. Triton has no authentication.
x-published: &published
  ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
  networks: {default: {}}

services:
  triton-cpu: *published
  triton-gpu: *published
