"""The demo's five tasks."""

from export_examples.demo import classifier, detector, digits, embedding, language_model, segmenter
from export_examples.demo.task import Task


def make_tasks() -> list[Task]:
    training, held_out = digits.load_split()
    modules = (classifier, embedding, detector, segmenter)
    return [
        *(module.make_task(training, held_out) for module in modules),
        language_model.make_task(),
    ]
