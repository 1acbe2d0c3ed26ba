import torch
from accelerate import Accelerator
from common import RATE, examples, load_model, report

accelerator = Accelerator(cpu=True)
model = load_model()
report("before", model)
model, optimizer, batches = accelerator.prepare(
    model, torch.optim.SGD(model.parameters(), RATE), torch.utils.data.DataLoader(examples())
)
for batch in batches:
    loss = model(**batch).loss
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
    assert len(accelerator.gather(loss[None])) == 2
report("result", model)
accelerator.end_training()
