"""Lowers a PyTorch model to ExecuTorch's XNNPACK back end."""

import gc
import itertools

import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.exir.pass_base import ExportPass, PassResult
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

_trace = ExportPass.call
_traced: set[str] = set()


def _trace_if_changed(self: ExportPass, module: torch.fx.GraphModule) -> PassResult:
    """Dozens of passes end by tracing the graph again, even if they left it alone. That takes minutes."""
    hooks = ("call_operator", "call_getitem", "call_submodule", "placeholder", "output")
    only_traces = all(getattr(type(self), hook) is getattr(ExportPass, hook) for hook in hooks)
    if only_traces and str(module.graph) in _traced:
        return PassResult(module, False)
    result = _trace(self, module)
    _traced.add(str(result.graph_module.graph))
    return result


def _fold_normalisation(model: torch.nn.Module, sample: torch.Tensor) -> None:
    """As the ONNX exporter does. ExecuTorch would too, far more slowly."""
    calls = []
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d | torch.nn.BatchNorm2d)]
    hooks = [layer.register_forward_hook(lambda *call: calls.append(call)) for layer in layers]
    model(sample)
    for hook in hooks:
        hook.remove()
    for (convolution, _, result), (norm, (source,), _) in itertools.pairwise(calls):
        if isinstance(norm, torch.nn.BatchNorm2d) and source is result:
            fused = torch.nn.utils.fuse_conv_bn_eval(convolution, norm)
            convolution.weight, convolution.bias = fused.weight, fused.bias
            model.set_submodule(
                next(n for n, each in model.named_modules() if each is norm), torch.nn.Identity()
            )


def convert(model: torch.nn.Module, sample: torch.Tensor, int8: bool) -> bytes:
    ExportPass.call = _trace_if_changed
    gc.set_threshold(200_000)
    _fold_normalisation(model, sample)
    if int8:
        settings = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
        quantiser = xnnpack_quantizer.XNNPACKQuantizer().set_global(settings)
        model = prepare_pt2e(torch.export.export(model, (sample,)).module(), quantiser)
        model(sample)
        model = convert_pt2e(model)
    program = exir.to_edge_transform_and_lower(
        torch.export.export(model, (sample,)),
        partitioner=[XnnpackPartitioner()],
        compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
    )
    return program.to_executorch().buffer
