#include "kernels/vector/layer.h"

const dg_backend KERNEL(backend) = {DG_CPU_ENTRIES DG_PART_KERNELS(DG_KERNEL_ENTRY)};
