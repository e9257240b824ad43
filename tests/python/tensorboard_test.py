"""The real TensorBoard reads a run's events."""

import json

from common import WithFolder, main, need, train

need("tensorboard")

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # noqa: E402


class TensorBoard(WithFolder):
    def test_a_resumed_run_shows_each_figure_of_its_metrics_once(self):
        train(f"--hidden 8 --epochs 2 --out {self.folder}")
        train(f"--hidden 8 --epochs 4 --out {self.folder} --resume")
        metrics = list(map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines()))
        events = EventAccumulator(str(self.folder)).Reload()
        for name in ["batch_loss", "train_loss", "test_loss", "test_accuracy"]:
            expected = [metric for metric in metrics if name in metric]
            self.assertGreaterEqual(len(expected), 4)
            for event, metric in zip(events.Scalars(name), expected, strict=True):
                self.assertEqual(event.step, metric["step"])
                self.assertAlmostEqual(event.value, metric[name], delta=1e-6)


main()
