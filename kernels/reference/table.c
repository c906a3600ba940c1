#include "kernels/reference/reference.h"

const dg_backend dg_reference_backend = {DG_CPU_ENTRIES};
