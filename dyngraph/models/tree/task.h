#ifndef DYNGRAPH_MODELS_TREE_TASK_H
#define DYNGRAPH_MODELS_TREE_TASK_H

#include "dyngraph/models/task.h"

extern const task tree_task;

#endif
