# The CPU back ends.

KERNEL_OBJECTS := $(call objects,$(call sources,kernels kernels/reference))
# Kernels share their signatures with devices, and most have no use for the `call` that a device needs.
$(KERNEL_OBJECTS): WARNINGS += -Wno-unused-parameter
