import tempfile

from common import RATE, STEPS, examples, load_model, report
from transformers import Trainer, TrainingArguments

model = load_model()
report("before", model)
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=STEPS,
        per_device_train_batch_size=1,
        optim="sgd",
        learning_rate=RATE,
        save_strategy="no",
        report_to=[],
    )
    Trainer(model, arguments, train_dataset=examples()).train()
report("result", model)
