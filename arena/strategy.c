#include "arena/strategy.h"

#include <string.h>

static const dg_strategy *const strategies[] = {
    &dg_bump_strategy,
};

const dg_strategy *dg_strategy_at(size_t index) {
    return index < sizeof strategies / sizeof strategies[0] ? strategies[index] : NULL;
}

const dg_strategy *dg_strategy_named(const char *name) {
    for (size_t i = 0; dg_strategy_at(i); i++)
        if (!name || strcmp(name, strategies[i]->name) == 0) return strategies[i];
    return NULL;
}
