---
# For every host. With these, launch commands from vendors' manuals run as they are written.
gpugate_stock_flags: translate # --gpus becomes the repo's own cards
gpugate_shared_ports: 1024-32767 # -p 8000:8000 works while that port is free
gpugate_default_socket: true # plain `docker ps` works after login
gpugate_default_shm_size: 8G # PyTorch's data loaders outgrow Docker's 64M
