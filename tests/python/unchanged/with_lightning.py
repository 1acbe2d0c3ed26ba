"""Without a launcher, Lightning starts the second rank itself."""

import lightning
import torch
from common import RATE, examples, load_model, report


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = load_model()

    def training_step(self, batch):
        loss = self.model(**batch).loss
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), RATE)


module = Module()
report("before", module)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=1,
    logger=False,
    enable_checkpointing=False,
)
trainer.fit(module, torch.utils.data.DataLoader(examples()))
report("result", module)
