"""The architectures of the race, as Transformers builds them, with seeded weights: for timing only."""

import torch
import transformers as t


class Alone(torch.nn.Module):
    """A model with one input and its first output."""

    def __init__(self, inner: torch.nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.inner(x, return_dict=False)[0]


class FromCamera(Alone):
    """Takes bytes, channels last, and gives scores at the size of the picture."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores = super().forward((x.float() / 127.5 - 1).permute(0, 3, 1, 2))
        return torch.nn.functional.interpolate(scores, x.shape[1:3], mode="bilinear", align_corners=True)


def _classifier(config: t.PretrainedConfig, side: int = 224) -> tuple[Alone, torch.Tensor]:
    config.num_labels = 1000
    return Alone(t.AutoModelForImageClassification.from_config(config)), torch.randn(1, 3, side, side)


def _efficientnet_b0() -> tuple[Alone, torch.Tensor]:
    return _classifier(t.EfficientNetConfig(width_coefficient=1, depth_coefficient=1, hidden_dim=1280))


def _regnet_y_400mf() -> tuple[Alone, torch.Tensor]:
    return _classifier(t.RegNetConfig(hidden_sizes=[48, 104, 208, 440], depths=[1, 3, 6, 6], groups_width=8))


def _convnext_femto() -> tuple[Alone, torch.Tensor]:
    sizes = {"hidden_sizes": [48, 96, 192, 384], "depths": [2, 2, 6, 2]}
    return _classifier(t.ConvNextConfig(layer_scale_init_value=0.3, **sizes))


def _mobilevit_xxs() -> tuple[Alone, torch.Tensor]:
    sizes = {"hidden_sizes": [64, 80, 96], "neck_hidden_sizes": [16, 16, 24, 48, 64, 80, 320]}
    return _classifier(t.MobileViTConfig(expand_ratio=2, **sizes), 256)


def _vit_tiny() -> tuple[Alone, torch.Tensor]:
    return _classifier(t.ViTConfig(hidden_size=192, num_attention_heads=3, intermediate_size=768))


def _minilm() -> tuple[Alone, torch.Tensor]:
    config = t.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return Alone(t.BertModel(config, add_pooling_layer=False)), torch.randint(30000, (1, 128)).int()


def _deeplab_v3() -> tuple[Alone, torch.Tensor]:
    model = t.MobileNetV2ForSemanticSegmentation(t.MobileNetV2Config(output_stride=8, num_labels=21))
    return FromCamera(model), torch.randint(256, (1, 257, 257, 3), dtype=torch.uint8)


def _whisper_tiny_encoder() -> tuple[Alone, torch.Tensor]:
    return Alone(t.WhisperModel(t.WhisperConfig(decoder_layers=0)).encoder), torch.randn(1, 80, 3000)


_ARCHITECTURES = {
    "mobilenet-v2": lambda: _classifier(t.MobileNetV2Config()),  # padded as in TensorFlow, by Pad nodes
    "efficientnet-b0": _efficientnet_b0,
    "regnet-y-400mf": _regnet_y_400mf,
    "resnet-50": lambda: _classifier(t.ResNetConfig()),
    "convnext-femto": _convnext_femto,
    "mobilevit-xxs": _mobilevit_xxs,
    "vit-tiny": _vit_tiny,
    "minilm-l6": _minilm,
    "deeplab-v3": _deeplab_v3,
    "whisper-tiny-encoder": _whisper_tiny_encoder,
}


def _keep_scale(norm: torch.nn.BatchNorm2d, inputs: tuple[torch.Tensor]) -> None:
    norm.running_var.fill_(inputs[0].square().mean())


def build(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    """Return a model and its input. Activations neither die out nor grow, so that answers can be compared."""
    torch.manual_seed(0)
    model, sample = _ARCHITECTURES[name]()
    model.eval().requires_grad_(False)
    hooks = []
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv1d | torch.nn.Conv2d | torch.nn.Linear):
            layer.weight.normal_(std=layer.weight[0].numel() ** -0.5)
        elif isinstance(layer, torch.nn.BatchNorm2d | torch.nn.LayerNorm):
            layer.weight.uniform_(0.8, 1.2)
        else:
            continue
        if layer.bias is not None:  # an exporter would drop zeros
            layer.bias.normal_(std=0.2)
        if isinstance(layer, torch.nn.BatchNorm2d):
            hooks.append(layer.register_forward_pre_hook(_keep_scale))
    model(sample)
    for hook in hooks:
        hook.remove()
    return model, sample
