"""Three steps of two batches each, under `accelerate launch`."""

import torch
from accelerate import Accelerator

import distprof

accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
model = torch.nn.Linear(4, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.01))
for batch in range(6):
    with accelerator.accumulate(model):
        with distprof.span("batch", global_step=batch // 2):
            accelerator.backward(model(torch.ones(4)).sum())
        optimizer.step()
accelerator.wait_for_everyone()
accelerator.end_training()
