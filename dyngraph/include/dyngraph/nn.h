/* Layers. A layer is a plain struct of parameters that belong to a model; it stores no per-sequence state.
 * If a parameter cannot be added, dg_model_error says why, and using the layer fails. */
#ifndef DYNGRAPH_NN_H
#define DYNGRAPH_NN_H

#include "dyngraph/base.h"
#include "dyngraph/ops.h"

DG_BEGIN_DECLARATIONS

/* Adds NAME/w and, with `bias`, NAME/b. */
typedef struct {
    dg_param *w, *b;
} dg_linear;
DG_API dg_linear dg_linear_add(dg_model *model, const char *name, int64_t in, int64_t out, bool bias);
DG_API dg_expr dg_linear_apply(const dg_linear *layer, dg_expr x);

/* Adds NAME/w, NAME/u and NAME/b, with gates in the order i, f, o, g and a constant forget bias of 1. */
typedef struct {
    dg_param *w, *u, *b;
} dg_lstm;
DG_API dg_lstm dg_lstm_add(dg_model *model, const char *name, int64_t in, int64_t hidden);
/* The state before the first step. */
#define DG_LSTM_START DG_VALUE(dg_lstm_state, DG_NONE, DG_NONE)
DG_API dg_lstm_state dg_lstm_step(const dg_lstm *layer, dg_lstm_state state, dg_expr x);

/* Adds the LSTMs NAME/forward and NAME/backward, of `hidden` each. */
typedef struct {
    dg_lstm forward, backward;
} dg_bilstm;
DG_API dg_bilstm dg_bilstm_add(dg_model *model, const char *name, int64_t in, int64_t hidden);
/* outputs[t] joins the two directions' h at position t. `outputs` may be `inputs`. */
DG_API void dg_bilstm_apply(const dg_bilstm *layer, const dg_expr *inputs, size_t count, dg_expr *outputs);
/* Joins the two directions' last h; the zero expression if there are no inputs. */
DG_API dg_expr dg_bilstm_summary(const dg_bilstm *layer, const dg_expr *inputs, size_t count);

DG_END_DECLARATIONS

#endif
