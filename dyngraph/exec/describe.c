/* A graph as text, and as Graphviz DOT. */
#include "dyngraph/exec/printer.h"

#include <inttypes.h>

/* Numbers the nodes, in a field that is free between evaluations. */
static void number_nodes(dg_graph *graph) {
    uint32_t number = 0;
    for (dg_slot *slot = graph->slots; slot; slot = slot->next) slot->node->cursor = number++;
    for (dg_pool *pool = graph->pools; pool; pool = pool->next)
        for (uint64_t i = 0; i < pool->count; i++) pool->nodes[i]->cursor = number++;
}

/* A name within double quotes. In DOT, labels also expand entities. */
static void print_name(dg_printer *printer, const char *name, bool dot) {
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        if (*c == '"' || *c == '\\')
            dg_print(printer, "\\%c", *c);
        else if (*c == '&' && dot)
            dg_print(printer, "&amp;");
        else if (*c < ' ' || *c == 0x7f)
            dg_print(printer, dot ? "\\\\x%02x" : "\\x%02x", *c);
        else
            dg_print(printer, "%c", *c);
    }
}

static const char *cleared_pool_name(const dg_node *gone) {
    return (*(dg_bond **)dg_attributes(gone))->producer_name;
}

static void print_line(dg_printer *printer, const dg_node *node) {
    dg_print(printer, "  n%" PRIu32 " = %s(", node->cursor, node->op->name);
    for (uint32_t i = 0; i < node->arg_count; i++) {
        dg_print(printer, "%s", i ? ", " : "");
        if (!(node->args[i]->flags & DG_NODE_GONE)) {
            dg_print(printer, "n%" PRIu32, node->args[i]->cursor);
            continue;
        }
        dg_print(printer, "cleared \"");
        print_name(printer, cleared_pool_name(node->args[i]), false);
        dg_print(printer, "\"");
    }
    dg_print(printer, ") %s%s\n", DG_EXTENT_TEXT(&node->shape),
             node->flags & DG_NODE_COMPUTED ? "" : " pending");
}

dg_status dg_graph_write_text(dg_graph *graph, dg_writer write, void *closure) {
    dg_printer printer = {write, closure, false};
    number_nodes(graph);
    if (graph->slots) dg_print(&printer, "parameters\n");
    for (const dg_slot *slot = graph->slots; slot; slot = slot->next) {
        dg_print(&printer, "  n%" PRIu32 " = \"", slot->node->cursor);
        print_name(&printer, slot->param->name, false);
        dg_print(&printer, "\" %s\n", DG_EXTENT_TEXT(&slot->node->shape));
    }
    for (const dg_pool *pool = graph->pools; pool; pool = pool->next) {
        dg_print(&printer, "pool \"");
        print_name(&printer, pool->name, false);
        dg_print(&printer, "\"\n");
        for (uint64_t i = 0; i < pool->count; i++) print_line(&printer, pool->nodes[i]);
    }
    return dg_printer_finish(&printer, graph);
}

static void print_cluster(dg_printer *printer, const dg_pool *pool, size_t index) {
    dg_print(printer, "  subgraph cluster_%zu {\n    label=\"", index);
    print_name(printer, pool->name, true);
    dg_print(printer, "\";\n");
    for (uint64_t i = 0; i < pool->count; i++) {
        const dg_node *node = pool->nodes[i];
        dg_print(printer, "    n%" PRIu32 " [label=\"%s\\n%s\"%s];\n", node->cursor, node->op->name,
                 DG_EXTENT_TEXT(&node->shape), node->flags & DG_NODE_COMPUTED ? "" : ", style=dashed");
    }
    dg_print(printer, "  }\n");
}

static void print_edges(dg_printer *printer, const dg_node *node) {
    for (uint32_t i = 0; i < node->arg_count; i++)
        if (!(node->args[i]->flags & DG_NODE_GONE))
            dg_print(printer, "  n%" PRIu32 " -> n%" PRIu32 ";\n", node->args[i]->cursor, node->cursor);
}

dg_status dg_graph_write_dot(dg_graph *graph, dg_writer write, void *closure) {
    dg_printer printer = {write, closure, false};
    number_nodes(graph);
    dg_print(&printer, "digraph dyngraph {\n");
    for (const dg_slot *slot = graph->slots; slot; slot = slot->next) {
        dg_print(&printer, "  n%" PRIu32 " [shape=box, label=\"", slot->node->cursor);
        print_name(&printer, slot->param->name, true);
        dg_print(&printer, "\\n%s\"];\n", DG_EXTENT_TEXT(&slot->node->shape));
    }
    size_t index = 0;
    for (const dg_pool *pool = graph->pools; pool; pool = pool->next) print_cluster(&printer, pool, index++);
    for (const dg_pool *pool = graph->pools; pool; pool = pool->next)
        for (uint64_t i = 0; i < pool->count; i++) print_edges(&printer, pool->nodes[i]);
    dg_print(&printer, "}\n");
    return dg_printer_finish(&printer, graph);
}
