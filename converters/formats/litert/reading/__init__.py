"""LiteRT's ops as core ops, by family.

Every op is written for real values. A quantized tensor is a QuantizeLinear and DequantizeLinear
pair around it, which is how an integer kernel is spelt everywhere else in the pipeline.
"""
