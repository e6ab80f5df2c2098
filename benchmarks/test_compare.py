"""Tests of compare.py's parts that need neither PyTorch nor a GPU. ctest sets NF_BENCH_KERNELS."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

from comparison import cold, report
from comparison.results import Results, Row
from comparison.server import Server, ServerError
from comparison.works import COPY, GPT2, UNPADDED

RESULTS = Results(
    "A <card>",
    "2.11",
    [
        Row(COPY, "reference", {"ours": 2.0, "eager": 1.0}, bytes=100),
        Row("gelu tanh 8x8", "reference", {"ours": 1.0, "eager": 3.0, "compile": 2.0}, bytes=90),
        Row("linear+gelu 8x8x8", "reference", {"ours": 1.0, "eager": 1.5, "linear alone": 0.1}, flops=1),
        Row("linear+gelu 9x9x9", "reference", errors={"ours": "wrong result"}),
        Row("attention fwd 1x1x8x8", "reference", {"ours": 1.0, "cudnn": 4.0, "flash-2": 6.0, "ours mma": 2.0}),
        Row("attention fwd 1x1x9x8", "reference", {"ours": 4.0, "cudnn": 2.0, "flash-2": 6.0, "ours mma": 2.0}),
        Row(
            GPT2,
            "models",
            {"ours": 30.0, "eager": 50.0, "compile": 36.0},
            figures={"ours": {"peak_gib": 10, "first_step_s": 1}, "compile": {"peak_gib": 9, "first_step_s": 7}},
        ),
        Row(GPT2 + UNPADDED, "models", {"ours": 30.6, "ours, vocab 50304": 30.0}),
    ],
)


class ReportTest(unittest.TestCase):
    def test_summary(self):
        summary = {cells[0]: cells[2:] for cells in report.summary_cells(RESULTS)}
        self.assertEqual(summary["GELU and LayerNorm forward"], ["2.00x", "2.00x", "90.0%", "each 95% of copy: missed"])
        self.assertEqual(summary["Linear+GELU forward, tanh"], ["1.50x", "1.50x", "", "mean 1.03x: incomplete"])
        self.assertEqual(summary["Attention forward"], ["1.41x", "0.50x", "", "mean 1.08x, each 1.00x: missed"])
        self.assertEqual(summary["mma.sync against flash-2, forward"], ["3.00x", "3.00x", "", "mean 0.85x: met"])

    def test_models(self):
        self.assertIn(["GPT-2 124M step", "1", "1.20x", "1.20x", "", "each 1.15x: met"], report.summary_cells(RESULTS))
        expected = [
            ["10.00", "9.00", "at most 9: missed"],
            ["1.00", "7.00", "at most 1.5: met"],
            ["1.02", "", "at most 1.03: met"],
        ]
        self.assertEqual([cells[1:] for cells in report.gpt2_cells(RESULTS)], expected)

    def test_saved_results_give_tables_and_a_chart(self):
        with tempfile.TemporaryDirectory() as folder:
            saved, chart = Path(folder, "results.json"), Path(folder, "chart.svg")
            RESULTS.save(saved)
            script = Path(__file__).with_name("compare.py")
            command = [sys.executable, "-B", script, "--from", saved, "--chart", chart, "--markdown"]
            run = subprocess.run(command, capture_output=True, text=True, check=False)
            self.assertEqual(run.returncode, 1, "one of our rows failed")
            self.assertIn("| compile | 2.0000 | 2.00x |", run.stdout)
            self.assertIn("4.00x", list(ElementTree.parse(chart).getroot().itertext()))


class ServerTest(unittest.TestCase):
    def test_goes_on_after_a_failure(self):
        server = Server(Path(os.environ["NF_BENCH_KERNELS"]), "cpu", {})
        self.addCleanup(server.close)
        for name in ('no "such" work', "gelu tanh 0x8", "attention fwd 1x1x8x999"):
            with self.assertRaises(ServerError):
                server.measure(name)
        measured = server.measure("layernorm fwd+bwd 16x32", burst=3)
        self.assertEqual((measured.burst, measured.bytes), (3, 16 * 32 * 4 * 5))
        self.assertGreater(measured.ms, 0)

    def test_a_model_reports_figures(self):
        server = Server(Path(os.environ["NF_BENCH_KERNELS"]).with_name("bench_models"), "cpu", {})
        self.addCleanup(server.close)
        figures = server.measure("step mlp 4-8x2-4 batch 3 f32").figures
        self.assertLess(figures["loss"], figures["first_loss"])
        self.assertGreater(figures["peak_gib"], 0)


class FirstStepTest(unittest.TestCase):
    def test_both_runs_share_caches_that_start_empty(self):
        seen = []

        def start(_program: Path, _device: str, environment: dict[str, str]) -> mock.MagicMock:
            folders = [Path(environment[name]) for name in ("NF_CACHE_DIR", "CUDA_CACHE_PATH")]
            seen.append([len(list(folder.iterdir())) for folder in folders])
            for folder in folders:
                (folder / "kernel").touch()
            return mock.MagicMock()

        with mock.patch.object(cold, "Server", start):
            cold.our_first_steps(Path("bench_models"), GPT2)
        self.assertEqual(seen, [[0, 0], [1, 1]])


if __name__ == "__main__":
    unittest.main()
