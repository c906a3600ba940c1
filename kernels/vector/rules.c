/* The rarer optimisers' steps, straight from their formulas. */
#include "kernels/rules.h"
#include "kernels/vector/step.h"

#include <float.h>

INLINE vec state_at(const dg_step *step, int slot, int slots, int64_t at, int count) {
    return slot < slots ? v_get(step->state[slot] + at, count) : v_zero();
}

#define STEP_BY(rule, slots, change)                                                                         \
    case rule:                                                                                               \
        EACH_VECTOR(n, {                                                                                     \
            int64_t at = first + j;                                                                          \
            vec g = v_get(gradient + j, count) * scale, s0 = state_at(step, 0, slots, at, count);            \
            vec s1 = state_at(step, 1, slots, at, count), s2 = state_at(step, 2, slots, at, count);          \
            v_put(step->weights + at, (v_get(step->weights + at, count) + (change)) * keep, count);          \
            v_put(gradient + j, v_zero(), count);                                                            \
            const vec state[] = {s0, s1, s2};                                                                \
            for (int slot = 0; slot < (slots); slot++) v_put(step->state[slot] + at, state[slot], count);    \
        });                                                                                                  \
        break;

// NOLINTNEXTLINE(readability-function-cognitive-complexity): one short loop, repeated by the macro.
void KERNEL(step_by_formula)(const dg_step *step, int64_t first, float *gradient, int64_t n) {
    const vec rate = v_splat(step->rate), beta1 = v_splat(step->beta1), beta2 = v_splat(step->beta2);
    const vec epsilon = v_splat(step->epsilon + FLT_MIN), scale = v_splat(step->gradient_scale);
    const vec keep = v_splat(step->keep);
    switch (step->rule) {
        DG_RARE_RULE_FORMULAS(STEP_BY)
    default: break;
    }
}
