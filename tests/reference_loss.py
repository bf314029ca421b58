"""The plain computation that every fast path must equal. It uses no code of wean's."""

import torch


def plain_loss(model, sequences):
    """The mean loss of a right-padded batch, as `transformers` computes it."""
    width = max(len(tokens.ids) for tokens in sequences)
    ids = torch.zeros(len(sequences), width, dtype=torch.long)
    mask, labels = torch.zeros_like(ids), torch.full_like(ids, -100)
    for row, tokens in enumerate(sequences):
        ids[row, : len(tokens.ids)] = torch.tensor(tokens.ids)
        mask[row, : len(tokens.ids)] = 1
        for start, end in tokens.loss_spans:
            labels[row, start:end] = ids[row, start:end]
    ids, mask, labels = (tensor.to(model.device) for tensor in (ids, mask, labels))
    return model(input_ids=ids, attention_mask=mask, labels=labels, use_cache=False).loss


def gradients(model, loss):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, weights)])


def flatten_weights(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])
