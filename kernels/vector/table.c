#include "kernels/vector/layer.h"

const dg_backend KERNEL(backend) = DG_CPU_BACKEND;
