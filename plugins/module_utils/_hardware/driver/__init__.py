"""The packages of NVIDIA's driver: choosing, installing and holding them."""
