"""
The compiled engine, which collects, updates and predicts for all five algorithms, on the CPU.

On small networks torch spends far longer dispatching operations than computing them. Here the same mathematics runs in
a few Numba kernels, with gradients in closed form. Autograd stays the reference, and the tests compare the two.

The engine has no lasting state. It works in place on the memory of torch's weights and of the optimiser's moments, so
saving, loading and changing path need nothing special.

- ``support``, ``structure`` and ``binding``: what the engine is exact for, and noticing a change. They need no Numba.
- ``compiler``, ``structs``, ``simd``, ``maths`` and ``products``: compiling, passing arrays to kernels, and arithmetic.
- ``inputs``, ``network``, ``entities``, ``adam``, ``distribution`` and ``q_networks``: the torch modules, compiled.
- ``actor`` and ``decoding``: from observations to native actions.
- ``ppo``, ``off_policy``, ``sac`` and ``deterministic``: the backends.
"""
