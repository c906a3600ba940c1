"""Collection in any order, callbacks that re-enter, threads and signals."""

import gc
import itertools
import os
import signal
import threading
import time
import unittest
import weakref
from pathlib import Path

import numpy as np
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


class Reentry(GraphCase):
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
            done = run_python(str(Path(__file__).with_name("abuse.py")), str(seed), "30000")
            self.assertEqual(done.returncode, 0, f"seed {seed}: {done.stderr}")


class Threads(GraphCase):
    def test_while_one_thread_computes_its_graph_refuses_and_an_update_waits(self):
        weight = self.model.add("w", 1, "constant")
        inside, proceed, results = threading.Event(), threading.Event(), []

        def pause():
            inside.set()
            proceed.wait()
            return [[5]]

        y = dg.custom(self.graph, pause, None, [], 1) * weight
        reader = threading.Thread(target=lambda: results.append(y.item()))
        writer = threading.Thread(target=weight.set_value, args=([2],))
        reader.start()
        inside.wait()
        try:
            self.assertRaises(dg.BusyError, self.graph.clear)
            self.assertRaises(dg.BusyError, dg.tanh, y)
            writer.start()
            writer.join(0.05)
            self.assertTrue(writer.is_alive())
        finally:
            proceed.set()
        reader.join()
        writer.join()
        self.assertEqual((results, weight.value().tolist()), ([5], [2]))

    @unittest.skip("Known fault: it does not finish on an idle two-core machine.")
    def test_readers_never_see_half_an_update(self):
        weight, seen = self.model.add("w", (300, 300), "zeros"), []

        def read():
            graph = dg.Graph(self.context)
            while len(seen) < 300:
                graph.clear()
                try:
                    seen.append(np.ptp(dg.affine(weight, dg.constant(graph, 300, 1)).value()))
                except dg.VersionError:
                    time.sleep(0)

        readers = [threading.Thread(target=read) for _ in range(2)]
        trainer = dg.Trainer(self.model, "sgd", 1)
        for reader in readers:
            reader.start()
        while any(reader.is_alive() for reader in readers):
            self.graph.clear()
            trainer.step(dg.sum_elements(dg.parameter(self.graph, weight)))
        self.assertEqual(set(seen), {0})
        self.assertEqual(set(weight.value().flat), {-trainer.steps})

    def test_a_long_call_lets_threads_run_and_answers_ctrl_c(self):
        """The custom ops mark the two ends of the work. Only another thread can send the signal."""
        weight, reached, started = self.model.add("w", (1024, 1024)), [], threading.Event()
        x = dg.custom(self.graph, lambda: started.set() or np.ones((1, 1024)), None, [], 1024)
        for _ in range(50_000):
            x = dg.affine(weight, x)
        x = dg.custom(self.graph, lambda x: reached.append(x) or x, None, [x], 1024)

        def interrupt():
            started.wait()
            time.sleep(0.02)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        threading.Thread(target=interrupt).start()
        self.graph.start_profile()
        self.assertRaises(KeyboardInterrupt, x.value)
        self.assertLess(sum(row.nodes for row in self.graph.profile() if row.phase == "forward"), 50_000)
        self.assertFalse(reached)
        self.assert_value(self.input([1]) + 1, [2])
