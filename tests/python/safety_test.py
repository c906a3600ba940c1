"""Collection in any order, and callbacks that re-enter."""

import copy
import gc
import itertools
import os
import pickle
import weakref
from pathlib import Path

from support import GraphCase, run_python

import dyngraph as dg


class Lifetimes(GraphCase):
    def test_an_expression_survives_its_makers_in_any_order(self):
        for order in itertools.permutations(range(4)):
            context = dg.Context(checking=True)
            makers = [context, dg.Model(context), dg.Graph(context)]
            makers.append(makers[1].add("w", 2, "constant", scale=3))
            x, bare = dg.input(makers[2], [1, 2]) * makers[3], dg.parameter(makers[2], makers[3])
            del context
            for index in order:
                makers[index] = None
            self.assert_value(x, [3, 6])
            x.graph.clear()
            self.assert_value(bare, [3, 3])

    def test_a_clear_lets_go_of_models(self):
        model = dg.Model(self.context, name="passing")
        alias = dg.dropout(dg.parameter(self.graph, model.add("w", 2)), 0)
        del model
        self.graph.clear()
        self.assertNotIn("passing", [pool.name for pool in self.context.pool_stats()])
        self.assertRaises(dg.StaleError, alias.value)

    def test_cycles_through_callbacks_are_collected(self):
        class Holder:
            def __call__(self, *arrays):
                return [1]

        holder, graph = Holder(), dg.Graph(self.context)
        holder.all = dg.custom(graph, holder, holder, [], ()), graph.pool("cycle"), dg.State([dg.input(graph, 1)])
        graph.observer = holder
        alive = weakref.ref(holder)
        del holder, graph
        gc.collect()
        self.assertIsNone(alive())
        self.assertNotIn("cycle", [pool.name for pool in self.context.pool_stats()])

    def test_a_long_chain_of_graphs_is_freed_without_recursion(self):
        script = """
import dyngraph as dg
last = None
for _ in range(20000):
    graph = dg.Graph(); graph.observer = last; last = graph
import threading
held = [last]; del last, graph
threading.stack_size(1 << 18)
threading.Thread(target=held.clear).start()"""
        self.assertEqual(run_python("-c", script).returncode, 0)

    def test_no_object_can_be_left_unmade(self):
        for kind in (kind for kind in vars(dg._core).values() if isinstance(kind, type)):
            self.assertRaises(TypeError, object.__new__, kind)
            self.assertRaises(TypeError, type, "Derived", (kind,), {})
        self.assertRaises(TypeError, dg.Expr)

    def test_no_object_can_be_made_again_or_copied(self):
        weight = self.model.add("w", 2, "constant")
        layer, x = dg.Linear(self.model, "layer", 2, 1), self.input([1, 2])
        made = [self.context, self.graph, self.model, weight, x, layer, dg.State([x]), dg.Trainer(self.model)]
        for thing in [*made, self.graph.current_pool, dg.Gradients(self.model), self.context.hold_weights()]:
            thing.__init__()
            self.assertRaises(TypeError, copy.copy, thing)
            for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
                self.assertRaises(TypeError, pickle.dumps, thing, protocol)
        self.assert_value(x * weight, [1, 2])


class Reentry(GraphCase):
    def test_endless_recursion_through_callbacks_is_an_exception(self):
        script = """
import sys, threading, dyngraph as dg
def custom(*_): return dg.custom(dg.Graph(), custom, None, [], 1).value()
def search(*_): return dg.search(dg.Graph(), search, search)
def recurse():
    for call in custom, search:
        try: call()
        except RecursionError: print("refused")
sys.setrecursionlimit(1_000_000)
threading.stack_size(2 << 20)
threading.Thread(target=recurse).start()"""
        done = run_python("-c", script)
        self.assertEqual((done.returncode, done.stdout.split()), (0, ["refused"] * 2), done.stderr)

    def test_a_custom_op_cannot_touch_its_graph_or_the_weights(self):
        weight, x, pool = self.model.add("w", 1), self.input([1]), self.graph.current_pool
        harms = self.graph.clear, pool.clear, x.value, lambda: x + x, lambda: weight.set_value([1])
        for harm in (*harms, dg.Trainer(self.model).update):
            self.assertRaises(dg.BusyError, dg.custom(self.graph, harm, None, [], 1).value)

    def test_a_custom_op_may_use_another_graph(self):
        weight = self.model.add("w", 1, "constant", scale=2)
        inner = dg.custom(self.graph, lambda: [dg.parameter(dg.Graph(self.context), weight).value()], None, [], 1)
        self.assertEqual(dg.Trainer(self.model).step(dg.dot(inner, weight)), 4)

    def test_an_argument_that_clears_the_graph_leaves_a_stale_expression(self):
        graph = self.graph

        class Clearing:
            def __index__(self):
                graph.clear()
                return 0

        self.assertRaises(dg.StaleError, dg.pick, self.input([1]), 0, Clearing())
        self.assertRaises(dg.StaleError, self.input([1]).__getitem__, slice(Clearing(), None))

    def test_a_finaliser_may_use_the_graph_that_released_it(self):
        graph, seen = self.graph, []

        class Forward:
            def __call__(self):
                return [0]

            def __del__(self):
                graph.clear()
                seen.append(dg.custom(graph, lambda: [7], None, [], ()).item())

        for clear in graph.clear, graph.current_pool.clear:
            dg.custom(graph, Forward(), None, [], ())
            dg.custom(graph, Forward(), None, [], ())
            clear()
        self.assertEqual(seen, [7] * 4)

    def test_random_abuse(self):
        for seed in range(int(os.environ.get("ABUSE_SEEDS", "3"))):
            done = run_python(str(Path(__file__).with_name("abuse.py")), str(seed), "15000")
            self.assertEqual(done.returncode, 0, f"seed {seed}: {done.stderr}")
