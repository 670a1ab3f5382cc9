"""Optimization on arrays. Nothing here is public: call it through `synth`."""
