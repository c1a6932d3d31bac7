"""Quantized PyTorch models."""

try:
    from pestle.torch._convert import quantize
    from pestle.torch._files import load, save
    from pestle.torch._linear import Linear
    from pestle.torch._weight import QuantizedWeight
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"pestle.torch needs {error.name}: pip install 'pestle[torch]'", name=error.name
    ) from error

__all__ = ["Linear", "QuantizedWeight", "load", "quantize", "save"]

# Pickles name a class by its module, so that has to be the public one.
Linear.__module__ = QuantizedWeight.__module__ = __name__
