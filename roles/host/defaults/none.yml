---
# The other roles borrow this role's tasks with `defaults_from: none`. Its defaults would otherwise outrank those of an
# operator's own role that sets gpugate's variables.
{}
